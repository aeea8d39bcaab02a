"""Seeded simulators of anatomy and degradations. Each runs on its generator's device."""
