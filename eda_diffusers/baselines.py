"""Classical metal artifact reduction, on the same inputs as the pipeline and with the same metal finding."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .tasks.sinogram import METAL_THRESHOLD, Trace
from .tasks.stack import Stack


def _inpainted(name: str, method: Callable[[Trace], Tensor], image: Any, mask: Any, threshold: float) -> Any:
    stack = Stack.of(image, mask, None, threshold)
    slices = (method(Trace(*stack.take(place)[:2])) for place in stack.places)
    return stack.rebuild(slices, None, f"eda-diffusers {name}")[0]


def li(image: Any, mask: Any = None, threshold: float = METAL_THRESHOLD) -> Any:
    """Linear interpolation across the metal's trace in the image's own projections."""
    return _inpainted("LI", Trace.li, image, mask, threshold)


def nmar(image: Any, mask: Any = None, threshold: float = METAL_THRESHOLD) -> Any:
    """Normalised metal artifact reduction, iterated twice."""
    return _inpainted("NMAR", Trace.iterated_nmar, image, mask, threshold)
