"""`eda-diffusers evaluate`: a model's scores on pairs, beside the untouched input's."""

import argparse
import json
import sys
from typing import Any

import numpy as np

from ..io.atomic import written_whole
from ..io.pairs import find_examples
from ..pictures import sheet
from .common import call_options, load_pipeline, refuse_existing
from .outcomes import say
from .process import describe

_SHOWN = 3
"""Of the best pairs, and as many of the worst."""
_SIDES = ("input", "restored")


def run(args: argparse.Namespace) -> int:
    report, picture = args.output / "scores.json", args.output / "best_and_worst.png"
    refuse_existing((report, picture), args.overwrite)
    pipeline = load_pipeline(args.model, args.device, args.dtype, args.compile)
    task, options, examples = pipeline.task, call_options(args, pipeline), find_examples(args.data, split="test")
    if not examples or "degraded" not in examples[0]:
        raise ValueError(f"{args.data} holds no pairs: it needs degraded/ and clean/ folders, or a metadata file")
    records: list[dict[str, Any]] = []
    shown: list[tuple[float, list[Any]]] = []
    failures = {}
    for example in examples:
        try:
            judge = task.judge(example)
            result = pipeline(judge.degraded, mask=example.get("mask") if args.use_masks else None, **options)
            before, after = judge.score(judge.degraded), judge.score(result.images[0])
        except (OSError, ValueError) as error:
            failures[example["name"]] = describe(error)
            say(f"eda-diffusers: {example['name']}: {describe(error)}", sys.stderr)
            continue
        records.append({"name": example["name"], "shape": judge.degraded.shape, "input": before, "restored": after})
        row, truth = (
            task.preview(judge.degraded, result.degradations[0], end)[0] for end in (*result.images, judge.clean)
        )
        shown.append((after["PSNR"] - before["PSNR"], [*row, truth[2]]))
        shown.sort(key=lambda case: -case[0])
        del shown[_SHOWN:-_SHOWN]
    if not records:
        raise ValueError("no pair could be scored")

    means, steps = _means(records), result.reports[0]["steps"]
    shapes = sorted({"×".join(map(str, record["shape"])) for record in records})
    sizes = f"shape {shapes[0]}" if len(shapes) == 1 else f"{len(shapes)} shapes"
    print(f"Means over {len(records)} pairs of {sizes}, at {steps} step{'s' * (steps > 1)}")
    print(f"Scored on {judge.protocol}\n{'':20}{'input':>10}{'restored':>10}")
    for name in means["input"]:
        print(f"{name:20}{means['input'][name]:10.4g}{means['restored'][name]:10.4g}")
    summary = {"model": pipeline.model_name, "steps": steps, "masks_given": args.use_masks, "protocol": judge.protocol}
    with written_whole(report) as path:
        path.write_text(json.dumps({**summary, "means": means, "images": records, "failures": failures}, indent=1))
    with written_whole(picture) as path:
        sheet([row for _, row in shown], ["input (best gain first)", "removed", "restored", "clean"]).save(path)
    print(f"Wrote {report} and {picture}")
    return int(bool(failures))


def _means(records: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """Each over the records that have that score."""
    names = dict.fromkeys(name for record in records for name in record["input"])
    return {
        side: {
            name: float(np.mean([record[side][name] for record in records if name in record[side]])) for name in names
        }
        for side in _SIDES
    }
