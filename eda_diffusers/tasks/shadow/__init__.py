"""Shadow removal."""

import lazy_loader

from ...options import Option


def point(text: str) -> tuple[float, float]:
    """X,Y."""
    x, y = text.split(",")
    return float(x), float(y)


OPTIONS = (
    Option("points", "shadows: remove the one at this pixel", parse=point, flag="--point", metavar="X,Y", repeats=True),
    Option("strength", "shadows: how much to remove, from 0 to 1", 1.0, limits=(0, 1)),
)

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"task": ["ShadowTask"]})
