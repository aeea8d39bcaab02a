"""Classical metal artifact reduction, on the same inputs as the pipeline and with the same metal finding."""

from typing import Any

from .tasks.metal import Stack
from .tasks.sinogram import METAL_THRESHOLD, inpaint


def _inpainted(method: str, image: Any, mask: Any, threshold: float) -> Any:
    stack = Stack.of(image, mask, None, threshold)
    slices = (getattr(inpaint(*stack.take(place)[:2]), method) for place in stack.places)
    return stack.rebuild(slices, None, f"eda-diffusers {method.upper()}")[0]


def li(image: Any, mask: Any = None, threshold: float = METAL_THRESHOLD) -> Any:
    """Linear interpolation across the metal's trace in the image's own projections."""
    return _inpainted("li", image, mask, threshold)


def nmar(image: Any, mask: Any = None, threshold: float = METAL_THRESHOLD) -> Any:
    """Normalised metal artifact reduction, iterated twice."""
    return _inpainted("nmar", image, mask, threshold)
