"""Classical metal artifact reduction, on the same inputs as the pipeline and with the same metal finding."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ...task import Request
from .sinogram import Trace
from .stack import Stack


def _inpainted(name: str, method: Callable[[Trace], Tensor], image: Any, mask: Any, threshold: float | None) -> Any:
    stack = Stack.of(image, Request(mask, options={"threshold": threshold}))
    artifact = stack.artifact(method(Trace(*stack.take(place)[:2])) for place in stack.places)
    return stack.volume.like(stack.volume.data - artifact, maker=f"eda-diffusers {name}" if stack.places else None)


def li(image: Any, mask: Any = None, threshold: float | None = None) -> Any:
    """Linear interpolation across the metal's trace in the image's own projections.

    Args:
        image: CT in any form that the pipeline takes.
        mask: The metal, in the place of what is found.
        threshold: The HU that metal reaches, if not as found from the scan.

    Returns:
        The corrected scan, in the same form.
    """
    return _inpainted("LI", Trace.li, image, mask, threshold)


def nmar(image: Any, mask: Any = None, threshold: float | None = None) -> Any:
    """Normalised metal artifact reduction, iterated twice.

    Args:
        image: With `mask` and `threshold`, as for `li`.

    Returns:
        The corrected scan, in the same form.
    """
    return _inpainted("NMAR", Trace.iterated_nmar, image, mask, threshold)
