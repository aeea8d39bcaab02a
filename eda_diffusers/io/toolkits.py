"""Images of SimpleITK, ANTsPy, TorchIO and MONAI. None is imported unless an image of its own is given."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .facts import LPS_TO_RAS
from .itk_files import affine_of, to_itk, voxels_of


@dataclass
class Unpacked:
    voxels: np.ndarray
    """(X, Y[, Z[, T]])."""
    affine: np.ndarray
    pack: Callable[[np.ndarray, np.ndarray], Any]
    """Makes an image of the same kind from such voxels and their affine."""


def unpack(image: Any) -> Unpacked | None:
    """None if the image belongs to none of these toolkits."""
    packages = {kind.__module__.partition(".")[0] for kind in type(image).__mro__}
    readers = {"SimpleITK": _simpleitk, "ants": _ants, "torchio": _torchio, "monai": _monai}
    return next((read(image) for package, read in readers.items() if package in packages), None)


def _simpleitk(image: Any) -> Unpacked:
    def pack(voxels: np.ndarray, affine: np.ndarray) -> Any:
        seconds = image.GetSpacing()[3] if image.GetDimension() > 3 else None
        result = to_itk(voxels, affine, seconds, as_vectors=image.GetNumberOfComponentsPerPixel() > 1)
        if result.GetSize() == image.GetSize():
            result.CopyInformation(image)
        return result

    return Unpacked(voxels_of(image), affine_of(image.GetSpacing(), image.GetDirection(), image.GetOrigin()), pack)


def _ants(image: Any) -> Unpacked:
    if image.has_components:
        raise ValueError("this ANTs image has several components: give one at a time, or a 4-D image")

    def pack(voxels: np.ndarray, affine: np.ndarray) -> Any:
        import ants

        rank, space = voxels.ndim, min(voxels.ndim, 3)
        spacing, origin = list(image.spacing[:rank]), list(image.origin[:rank])
        if voxels.shape[:space] != image.shape[:space]:
            spacing[:space] = np.linalg.norm(affine[:3, :space], axis=0).tolist()
            origin[:space] = (LPS_TO_RAS @ affine)[:space, 3].tolist()
        return ants.from_numpy(voxels, origin, spacing, image.direction[:rank, :rank])

    return Unpacked(image.numpy(), affine_of(image.spacing, image.direction, image.origin), pack)


def channels_last(values: np.ndarray) -> np.ndarray:
    """(C, X, Y, Z) as a volume, or as a series if it has several channels."""
    return values[0] if len(values) == 1 else np.moveaxis(values, 0, -1)


def channels_first(voxels: np.ndarray) -> np.ndarray:
    return np.moveaxis(voxels, -1, 0) if voxels.ndim == 4 else voxels[None]


def _torchio(image: Any) -> Unpacked:
    def pack(voxels: np.ndarray, affine: np.ndarray) -> Any:
        import torchio

        kind = torchio.LabelMap if voxels.dtype == np.uint8 else torchio.ScalarImage
        return kind(tensor=torch.from_numpy(channels_first(voxels)), affine=affine)

    return Unpacked(channels_last(image.data.float().numpy(force=True)), np.asarray(image.affine), pack)


def _monai(image: Any) -> Unpacked:
    """A MetaTensor has its channel first once `EnsureChannelFirst` has run, and until then its file's shape."""
    values, affine = image.as_tensor().float().numpy(force=True), np.eye(4)
    stored = image.affine.numpy(force=True)
    space = min(len(stored) - 1, 3)
    affine[:space, :space], affine[:space, 3] = stored[:space, :space], stored[:space, -1]
    turn = LPS_TO_RAS if str(image.meta.get("space")) == "LPS" else np.eye(4)
    as_loaded = tuple(int(n) for n in image.meta.get("spatial_shape", ())) == values.shape[:3]
    has_channel = not as_loaded and (values.ndim == 4 or len(values) == 1)

    def pack(voxels: np.ndarray, new_affine: np.ndarray) -> Any:
        tensor = torch.from_numpy(channels_first(voxels) if has_channel else voxels).to(image.device)
        history = copy.deepcopy(image.applied_operations)
        result = type(image)(tensor, meta=copy.deepcopy(image.meta), applied_operations=history)
        if not np.allclose(new_affine, turn @ affine):
            result.affine = torch.from_numpy(turn @ new_affine)
        return result

    return Unpacked(channels_last(values) if has_channel else values, turn @ affine, pack)
