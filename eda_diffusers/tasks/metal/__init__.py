"""CT metal artifact reduction."""

import lazy_loader

from ...options import Option

OPTIONS = (Option("threshold", "CT: the level that metal reaches (default: found from the scan)", metavar="HU"),)

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"task": ["MetalTask"]})
