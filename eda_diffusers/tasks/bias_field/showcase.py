"""How bias field correction is shown and scored: its preview, its measures and its demo."""

from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from ... import metrics
from ...io.pairs import Example, check_same_size
from ...io.volume import Volume
from ...metrics.judges import Judge, Scores
from ...ops.draws import Draws
from ...ops.filters import blur
from ...pictures import grey, middle_planes, signed, with_scale
from ...simulation.anatomy import made_up_head
from ...simulation.coils import array_field
from ...task import Demo

_SHOWN_FIELD = 2.0
"""The colour scale runs from its inverse to it."""
_BODY_SHARE = 0.2
"""Without a mask, scores are taken where the clean scan is above this share of its 99th percentile."""
_GREY, _WHITE = 2, 3
"""Their labels in a mask."""
_DEMO_FIELD_SPREAD, _DEMO_NOISE = 0.2, 3.0


def preview(before: Any, field: Any, after: Any) -> list[list[Image.Image]]:
    """The middle plane across each axis."""
    rows = []
    for (first, middle, last), size in middle_planes(before, field, after):
        top = float(np.percentile(np.nan_to_num(last, posinf=0), 99.5))
        picture = signed(np.log(middle), np.log(_SHOWN_FIELD)).resize(size)
        scaled = with_scale(picture, f"x {1 / _SHOWN_FIELD:g}", f"x {_SHOWN_FIELD:g}")
        rows.append([grey(first, 0, top).resize(size), scaled, grey(last, 0, top).resize(size)])
    return rows


def judge(example: Example) -> Judge:
    def voxels(image: Any) -> np.ndarray:
        volume = Volume.of(image)
        return np.nan_to_num(volume.upright(volume.data)[..., 0])

    degraded, clean = (Volume.of(example[role]).source for role in ("degraded", "clean"))
    target = voxels(clean)
    check_same_size(voxels(degraded), target)
    labels = voxels(example["mask"]) if "mask" in example else target > _BODY_SHARE * np.percentile(target, 99)
    check_same_size(labels, target)
    region = (labels > 0) & (target > 0) & (voxels(degraded) > 0)

    def score(image: Any) -> Scores:
        values = voxels(image)
        values = values * (target[region].mean() / values[region].mean())
        scores = {
            "PSNR": metrics.psnr(values, target, region, float(target[region].max())),
            "field error": metrics.field_error(values, target, region),
            "COCO": metrics.coco(values, target, region),
        }
        if (labels == _GREY).any() and (labels == _WHITE).any():
            scores["CV, white"] = metrics.cv(values, labels == _WHITE)
            scores["CJV"] = metrics.cjv(values, labels == _GREY, labels == _WHITE)
        return scores

    protocol = (
        "each volume at its own size, scaled to the clean mean; range 0 to the clean maximum; the mask, or the body"
    )
    return Judge(degraded, clean, protocol, score)


def biased_head(draws: Draws, spacing: float = 1.5) -> Demo:
    head = made_up_head(draws, spacing)
    assert head.t1 is not None and head.brain is not None
    clean, brain = blur(head.t1[head.labels.long()], 0.6, ndim=3), head.brain[head.labels.long()]
    field = array_field(clean.shape, draws)
    field = ((field - field[brain].mean()) * _DEMO_FIELD_SPREAD / field[brain].std()).exp()
    real, imaginary = (_DEMO_NOISE * draws.normal(*clean.shape) for _ in range(2))
    biased = torch.hypot(clean * field + real, imaginary)
    return Demo(biased.numpy(), "field error", partial(metrics.field_error, reference=biased / field, region=brain))
