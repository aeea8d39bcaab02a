"""`eda-diffusers evaluate`: a model's scores on pairs, beside the untouched input's."""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import metrics
from ..cli import describe
from ..io.atomic import written_whole
from ..io.pairs import Example, check_same_size, find_examples
from ..io.photo import Photo
from ..io.volume import Volume
from ..pictures import sheet
from ..tasks import Task
from ..tasks.stack import Stack
from .common import load_pipeline, preview_rows, refuse_existing

Scores = dict[str, float]
_CT_WINDOW = (-1000.0, 1600.0)
_SHOWN = 3


@dataclass
class Judge:
    """Scores any version of one example. The first score ranks examples, and higher is better."""

    degraded: Any
    clean: Any
    protocol: str
    score: Callable[[Any], Scores]


def _photo_judge(example: Example, task: Task) -> Judge:
    def colour(image: Any) -> np.ndarray:
        return Photo.of(image).tensor()[0].expand(3, -1, -1).permute(1, 2, 0).numpy()

    degraded, clean = (Photo.of(example[role]) for role in ("degraded", "clean"))
    check_same_size(degraded.pixels[..., 0], clean.pixels[..., 0])
    regions: dict[str, Any] = {"": None}
    if "mask" in example:
        mask = degraded.align_mask(example["mask"])
        regions |= {name: region for name, region in ((", shadow", mask), (", lit", ~mask)) if region.any()}
    target, measures = (
        colour(clean.pixels),
        {"PSNR": metrics.psnr, "SSIM": metrics.ssim, "LAB error": metrics.lab_error},
    )

    def score(image: Any) -> Scores:
        values = colour(image)
        return {
            name + part: f(values, target, region) for part, region in regions.items() for name, f in measures.items()
        }

    protocol = (
        "each image at its own size; RGB, range 0 to 1; all pixels, or inside (shadow) and outside (lit) the mask"
    )
    return Judge(degraded.pixels, clean.pixels, protocol, score)


def _ct_judge(example: Example, task: Task) -> Judge:
    degraded, clean = (Stack.of(example[role], None, None, task.config.threshold) for role in ("degraded", "clean"))
    check_same_size(degraded.slices(degraded.volume.data), clean.slices(clean.volume.data))
    if not degraded.places:
        raise ValueError("the degraded image has no metal")
    low, high = _CT_WINDOW

    def windowed(image: Any) -> list[np.ndarray]:
        stack = Stack(Volume.of(image), None, np.inf)
        return [
            np.nan_to_num(stack.slices(stack.volume.data)[place], nan=low).clip(low, high) for place in degraded.places
        ]

    tissue, target = [~degraded.take(place)[1].numpy() for place in degraded.places], windowed(clean.volume.source)

    def score(image: Any) -> Scores:
        slices = list(zip(windowed(image), target, tissue, strict=True))
        measures = {"PSNR": metrics.psnr, "SSIM": metrics.ssim}
        return {name: float(np.mean([f(*one, high - low) for one in slices])) for name, f in measures.items()}

    protocol = f"each slice with metal at its own size; range {low:g} to {high:g} HU; all pixels but the metal's"
    return Judge(degraded.volume.source, clean.volume.source, protocol, score)


def _mri_judge(example: Example, task: Task) -> Judge:
    def voxels(image: Any) -> np.ndarray:
        volume = Volume.of(image)
        return np.nan_to_num(volume.upright(volume.data)[..., 0])

    degraded, clean = (Volume.of(example[role]).source for role in ("degraded", "clean"))
    target = voxels(clean)
    check_same_size(voxels(degraded), target)
    labels = voxels(example["mask"]) if "mask" in example else target > 0.2 * np.percentile(target, 99)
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
        if (labels == 2).any() and (labels == 3).any():
            scores |= {
                "CV, white": metrics.cv(values, labels == 3),
                "CJV": metrics.cjv(values, labels == 2, labels == 3),
            }
        return scores

    protocol = (
        "each volume at its own size, scaled to the clean mean; range 0 to the clean maximum; the mask, or the body"
    )
    return Judge(degraded, clean, protocol, score)


def run(args: argparse.Namespace) -> int:
    report, picture = args.output / "scores.json", args.output / "best_and_worst.png"
    refuse_existing((report, picture), args.overwrite)
    pipeline, examples = load_pipeline(args), find_examples(args.data, split="test")
    if "degraded" not in examples[0]:
        raise ValueError(f"{args.data} holds no pairs: it needs degraded/ and clean/ folders, or a metadata file")
    make_judge = {"CT": _ct_judge, "MR": _mri_judge, None: _photo_judge}[pipeline.task.modality]
    records: list[dict[str, Any]] = []
    shown: list[tuple[float, list[Any]]] = []
    failures = {}
    for example in examples:
        try:
            judge = make_judge(example, pipeline.task)
            mask = example["mask"] if args.use_masks and "mask" in example else None
            [restored], [removed] = pipeline(judge.degraded, args.steps, mask=mask, return_dict=False)
            before, after = judge.score(judge.degraded), judge.score(restored)
        except (OSError, ValueError) as error:
            failures[example["name"]] = describe(error)
            print(f"eda-diffusers: {example['name']}: {describe(error)}", file=sys.stderr)
            continue
        records.append({"name": example["name"], "shape": judge.degraded.shape, "input": before, "restored": after})
        row, truth = (preview_rows(pipeline.task, judge.degraded, removed, end)[0] for end in (restored, judge.clean))
        shown.append((after["PSNR"] - before["PSNR"], [*row, truth[2]]))
        shown.sort(key=lambda case: -case[0])
        del shown[_SHOWN:-_SHOWN]
    if not records:
        raise ValueError("no pair could be scored")

    names = dict.fromkeys(name for record in records for name in record["input"])
    means = {
        side: {name: float(np.mean([r[side][name] for r in records if name in r[side]])) for name in names}
        for side in ("input", "restored")
    }
    shapes = sorted({"×".join(map(str, record["shape"])) for record in records})
    sizes = f"shape {shapes[0]}" if len(shapes) == 1 else f"{len(shapes)} shapes"
    print(f"Means over {len(records)} pairs of {sizes}, at {args.steps} steps")
    print(f"Scored on {judge.protocol}\n{'':20}{'input':>10}{'restored':>10}")
    for name in names:
        print(f"{name:20}{means['input'][name]:10.4g}{means['restored'][name]:10.4g}")
    summary = {
        "model": pipeline.model_name,
        "steps": args.steps,
        "masks_given": args.use_masks,
        "protocol": judge.protocol,
    }
    with written_whole(report) as path:
        path.write_text(json.dumps({**summary, "means": means, "images": records, "failures": failures}, indent=1))
    with written_whole(picture) as path:
        sheet([row for _, row in shown], ["input (best gain first)", "removed", "restored", "clean"]).save(path)
    print(f"Wrote {report} and {picture}")
    return int(bool(failures))
