"""The classical methods that the built-in tasks are compared with."""

from .tasks.metal.baselines import li, nmar

__all__ = ["li", "nmar"]
