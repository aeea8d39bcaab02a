"""Scores the parts of a shadow model that are being trained, on photos that training does not see."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...metrics import psnr
from ...ops.draws import Draws
from ...pictures import colour, sheet
from ...simulation.hints import bounding_box, deepest_point
from ...training.recipe import Validation
from .library import STORED_SIDE, Library
from .scenes import Scenes

_MADE_UP_CASES, _MADE_UP_PAGES = 6, 6
_NOTICEABLE_SHARE = 0.02
_DB_PER_OVERLAP = 20.0
"""In the merit, 0.05 of overlap with the true masks counts as much as 1 dB."""


def _overlap(found: np.ndarray, truth: Tensor) -> float:
    """Intersection over union."""
    first, second = found > 0, truth[0].numpy(force=True) > 0.5
    return int((first & second).sum()) / max(int((first | second).sum()), 1)


def validate(pipeline: Any, held_out: Library, parts: set[str]) -> Validation:
    scenes, device = Scenes(held_out, STORED_SIDE, seed=1), held_out.photos[0].device
    pairs = [(scene[0][0] / 255).split(3) for scene in held_out.scenes]
    for index in range(0 if pairs else _MADE_UP_CASES):
        draws = Draws([index, 1], device)
        pairs.append([layer[0] for layer in scenes.made_up_pair(scenes.view(held_out.photos, draws), draws)])
    scores: dict[str, list[float]] = defaultdict(list)
    rows = []

    def mask_of(photo: Tensor, **hints: Any) -> np.ndarray:
        return pipeline(photo, return_masks=True, **hints).masks[0]  # type: ignore[no-any-return]

    for clean, degraded, mask in pairs:
        blind, guided, unshaded = pipeline([degraded, degraded, clean], mask=[None, mask, None]).images
        scores["PSNR of the input"].append(psnr(degraded, clean, data_range=1))
        scores["PSNR without a mask"].append(psnr(blind, clean, data_range=1))
        scores["PSNR with a mask"].append(psnr(guided, clean, data_range=1))
        scores["share of clean photos changed"].append(not torch.equal(unshaded, clean))
        rows.append([colour(image) for image in (degraded, blind, guided, clean)])
    for index in range(_MADE_UP_PAGES):
        page = scenes.page(Draws([index, 2], device))
        clean, result = page.clean[0], pipeline(page.degraded[0]).images[0]
        result = result * clean.mean((1, 2), keepdim=True) / result.mean((1, 2), keepdim=True)
        scores["PSNR of made-up pages"].append(psnr(result, clean, page.on_page[0, 0] > 0.5, data_range=1))
    for photo, mask in ((stored[0] / 255).split(3) for stored in held_out.masked):
        if "finder" in parts:
            scores["overlap of found masks"].append(_overlap(mask_of(photo), mask))
        if "selector" in parts and (mask > 0.5).any():
            scores["overlap after a click"].append(_overlap(mask_of(photo, points=[deepest_point(mask[None])]), mask))
            scores["overlap from a box"].append(_overlap(mask_of(photo, mask=bounding_box(mask[None])[0]), mask))
    for photo, thing in ((stored[0] / 255).split(3) for stored in held_out.objects if "finder" in parts):
        marked = (mask_of(photo) > 0) & (thing[0].numpy(force=True) > 0.5)
        scores["share of objects taken for shadow"].append(marked.mean() > _NOTICEABLE_SHARE)

    means = {name: float(np.mean(values)) for name, values in scores.items()}
    overlaps = sum(value for name, value in means.items() if name.startswith("overlap"))
    mistakes = sum(value for name, value in means.items() if name.startswith("share"))
    merit = (means["PSNR without a mask"] + means["PSNR with a mask"]) / 2 + _DB_PER_OVERLAP * (overlaps - mistakes)
    return Validation(means, merit, sheet(rows[:: len(rows) // 6 + 1], ["input", "no mask", "mask", "clean"]))
