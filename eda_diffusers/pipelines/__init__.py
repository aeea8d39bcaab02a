"""Restoration and generation, around one sampling loop."""
