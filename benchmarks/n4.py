"""The peer for bias fields: SimpleITK's N4, as it is usually run. `python benchmarks/n4.py IN_DIR OUT_DIR`."""

import sys
from pathlib import Path

import SimpleITK as sitk


def n4(image: sitk.Image) -> sitk.Image:
    """An Otsu mask, a 4 mm grid, and the default four levels of 50 iterations."""
    factors = [max(1, round(4 / mm)) for mm in image.GetSpacing()]
    small, mask = (sitk.Shrink(part, factors) for part in (image, sitk.OtsuThreshold(image, 0, 1)))
    corrector = sitk.N4BiasFieldCorrectionImageFilter()
    corrector.Execute(small, mask)
    return sitk.Divide(image, sitk.Exp(corrector.GetLogBiasFieldAsImage(image)))


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    target.mkdir()
    for path in sorted(source.glob("*.nii.gz")):
        sitk.WriteImage(n4(sitk.ReadImage(path, sitk.sitkFloat32)), target / path.name)
