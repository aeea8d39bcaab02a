"""Scan files. Each format opens as a nibabel image, and saves one of the same shape back in any format."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from nibabel.spatialimages import SpatialImage

from . import itk_files, nibabel_files, png_slices
from .facts import EARLIER_OUTPUT, Facts
from .itk_files import ItkHeader
from .names import facts_beside

if TYPE_CHECKING:
    from .dicom.series import Series

VOLUME_SUFFIXES = (*nibabel_files.SUFFIXES, *itk_files.SUFFIXES)
SUFFIXES = (*VOLUME_SUFFIXES, ".png")


@dataclass
class VolumeFile:
    image: SpatialImage
    series: Series | None = None
    header: ItkHeader = field(default_factory=ItkHeader)

    def save(self, image: SpatialImage, path: Path, maker: str | None) -> None:
        """Writes the restored scan in the format that the path's suffix names. DICOM stays DICOM if it names none."""
        name = path.name.lower()
        if self.series is not None and not name.endswith(SUFFIXES):
            return self.save_series(image, maker or "", lambda _: path)
        if self.series is not None and not self.series.is_regular:
            raise ValueError("the slices are unevenly spaced, which only DICOM can hold: name a folder as the output")
        converted = self.series is not None or self.header != ItkHeader()
        if converted and name.endswith(nibabel_files.SUFFIXES) and nibabel_files.is_sheared(self.image):
            raise ValueError(f"the slices are tilted, and ITK could not open {path.name}: save them as DICOM or NRRD")
        if self.header.b_values is not None and not name.endswith(itk_files.NRRD_SUFFIXES):
            raise ValueError(f"{path.name} could not hold this scan's gradient directions: save it as NRRD")
        if name.endswith(".png") and Facts.of(self.image).modality == "CT" and image.ndim == 2:
            return png_slices.save_image(image, path, maker)
        same_grid = image.shape == self.image.shape
        save_volume(image, path, maker, self.header if same_grid else replace(self.header, nrrd=None))

    def save_series(self, image: SpatialImage, description: str, place: Callable[[Path], Path]) -> None:
        from .dicom.derived import save_series

        assert self.series is not None
        if image.shape != self.image.shape:
            raise ValueError("the result has another size than the DICOM series: save it as NIfTI or NRRD")
        save_series(self.series, np.asanyarray(image.dataobj), description, place)


def save_volume(image: SpatialImage, path: Path, maker: str | None, header: ItkHeader | None = None) -> None:
    name = path.name.lower()
    if name.endswith(nibabel_files.SUFFIXES):
        return nibabel_files.save_image(image, path, maker)
    if name.endswith(itk_files.SUFFIXES):
        return itk_files.save_image(image, path, header or ItkHeader(), maker)
    raise ValueError(f"this scan is saved as NIfTI, MGZ, Analyze, NRRD or MetaImage, not as {path.name}")


def open_volume(source: Path | Series) -> VolumeFile:
    """Reads a scan whole. A path with no known suffix is taken for DICOM: one file, or a folder of one series."""
    if not isinstance(source, Path):
        return VolumeFile(source.read(), source)
    source.stat()
    name, header = "" if source.is_dir() else source.name.lower(), ItkHeader()
    if name.endswith(nibabel_files.SUFFIXES):
        image = nibabel_files.open_image(source)
    elif name.endswith(itk_files.SUFFIXES):
        header = itk_files.open_header(source)
        image = itk_files.open_image(source, header)
    elif name.endswith(".png"):
        image = png_slices.open_image(source)
    else:
        from .dicom.grouping import only_series

        return open_volume(only_series(source))
    image.extra["facts"] = _facts(source, image, header)
    return VolumeFile(image, header=header)


def _facts(path: Path, image: SpatialImage | None, header: ItkHeader) -> Facts:
    facts = facts_beside(path)
    facts.modality = Facts.of(image).modality or facts.modality
    facts.unfit = facts.unfit or header.unfit or nibabel_files.unfit_intent(image)
    if header.b_values is not None:
        facts.b_values = header.b_values
    return facts


def unfit_file(path: Path, modality: str | None, is_named: bool) -> str | None:
    """Why a file should be left alone, from its name, sidecars and header. An earlier output is fit if it is named."""
    if reason := facts_beside(path).against(modality):
        return reason
    name, header, image = path.name.lower(), ItkHeader(), None
    if name.endswith(nibabel_files.SUFFIXES):
        image = nibabel_files.open_image(path, with_voxels=False)
        is_ours = nibabel_files.is_ours(path, image)
    elif name.endswith(itk_files.SUFFIXES):
        header = itk_files.open_header(path)
        is_ours = header.is_ours
    else:
        is_ours = png_slices.is_ours(path)
    return EARLIER_OUTPUT if is_ours and not is_named else _facts(path, image, header).unfit
