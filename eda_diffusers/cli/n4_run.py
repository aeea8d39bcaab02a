"""What `eda-n4` does with its flags, which follows what N4BiasFieldCorrection does with them."""

import argparse
import math
from functools import partial

import numpy as np

from ..io.atomic import Claim, Writer
from ..io.masks import aligned
from ..io.volume import Volume
from ..io.volume_files import open_volume, save_volume
from .common import load_pipeline
from .jobs import check_targets

_USUAL_ELEMENTS = 1.25
"""Across the longest side of the image, for a smoothness of 1: N4's usual 200 mm over a head."""
_SMOOTHNESS = (0.7, 7.0)


def correct(args: argparse.Namespace) -> int:
    if len(args.output) > 2:
        raise ValueError("-o takes the corrected image and the field, and nothing more")
    check_targets(filter(None, [args.input_image, args.mask_image, args.weight_image]), args.output)
    claim, scan = Claim(args.output), open_volume(args.input_image)
    volume = Volume.of(scan.image)
    if args.image_dimensionality and math.prod(volume.data.shape[args.image_dimensionality :]) > 1:
        raise ValueError(f"-d {args.image_dimensionality} does not suit an image of shape {volume.shape}")
    region = None if args.mask_image is None else aligned(args.mask_image, volume) != 0

    pipeline = load_pipeline(args.model)
    if pipeline.task.modality != "MR":
        raise ValueError(f"{args.model} is no model of MRI bias fields")
    smoothness = _smoothness(args.bspline_fitting, volume)
    result = pipeline(scan.image, mask=region, weights=args.weight_image, smoothness=smoothness, force=args.force)
    corrected, field = result.images[0], result.degradations[0]
    if region is not None:
        voxels = _within(region, volume.data, Volume.of(corrected).data, args.rescale_intensities)
        corrected = volume.like(voxels, maker=pipeline.maker)
    if volume.data.shape[3] > 1:  # N4's field has the input's shape.
        series = np.broadcast_to(Volume.of(field).data, volume.data.shape)
        field = volume.like(series, maker=f"{pipeline.maker} degradation", is_map=True)

    writers: list[Writer] = [
        partial(scan.save, corrected, maker=pipeline.maker),
        partial(save_volume, field, maker=f"{pipeline.maker} degradation"),
    ]
    claim.write(dict(zip(args.output, writers, strict=False)))
    if args.verbose:
        print(f"{args.input_image} -> {args.output[0]}: {result.reports[0]['summary']}, at smoothness {smoothness:.2g}")
    return 0


def _smoothness(mesh: list[float] | None, volume: Volume) -> float:
    """Four times N4's spline distance gives twice the smoothness, since the model's prior already resists detail."""
    if mesh is None:
        return 1.0
    longest_mm = max(n * mm for n, mm in zip(volume.data.shape, volume.spacing, strict=False))
    elements = longest_mm / mesh[0] if len(mesh) == 1 else max(mesh)
    return float(np.clip(math.sqrt(_USUAL_ELEMENTS / elements), *_SMOOTHNESS))


def _within(region: np.ndarray, original: np.ndarray, corrected: np.ndarray, rescale: bool) -> np.ndarray:
    """The original with the corrected voxels inside the region, mapped linearly onto their old range if asked."""
    voxels, before, after = original.copy(order="K"), original[region], corrected[region]
    if rescale and np.nanmax(after) > np.nanmin(after):
        slope = (np.nanmax(before) - np.nanmin(before)) / (np.nanmax(after) - np.nanmin(after))
        after = np.nanmin(before) + slope * (after - np.nanmin(after))
    voxels[region] = after
    return voxels
