"""The peer for bias fields: SimpleITK's N4, as it is usually run. `python benchmarks/n4.py OUT_DIR FILE...`."""

import sys
from pathlib import Path

import SimpleITK as sitk

FEWEST_VOXELS = 16
"""An axis is never shrunk below this."""


def n4(image: sitk.Image, mask: sitk.Image | None = None, grid_mm: float = 4.0) -> sitk.Image:
    """The default four levels of 50 iterations on a coarse grid, with Otsu's mask if given none."""
    mask = sitk.OtsuThreshold(image, 0, 1, 200) if mask is None else mask
    sizes = zip(image.GetSpacing(), image.GetSize(), strict=True)
    factors = [max(1, min(round(grid_mm / mm), count // FEWEST_VOXELS)) for mm, count in sizes]
    corrector = sitk.N4BiasFieldCorrectionImageFilter()
    corrector.Execute(sitk.Shrink(image, factors), sitk.Shrink(mask, factors))
    return sitk.Divide(image, sitk.Exp(corrector.GetLogBiasFieldAsImage(image)))


if __name__ == "__main__":
    target, *sources = map(Path, sys.argv[1:])
    target.mkdir()
    for path in sources:
        sitk.WriteImage(n4(sitk.ReadImage(path, sitk.sitkFloat32)), target / path.name)
