"""MRI bias field correction."""

from pathlib import Path

import lazy_loader

from ...options import Option

OPTIONS = (
    Option("weights", "MRI: a map of how far to trust each voxel", parse=Path, metavar="FILE", per_image=True),
    Option("smoothness", "MRI: above 1 for a stiffer field, below for a steeper one", 1.0, limits=(0.5, 7)),
    Option("shared_field", "MRI: fit one field to all the inputs", parse=bool),
    Option("b_values", "MRI: a .bval file, to fit on the b = 0 volumes", parse=Path, metavar="FILE", per_image=True),
)

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"task": ["BiasFieldTask"]})
