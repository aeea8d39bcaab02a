"""`eda-diffusers demo`: restores each task's generated example."""

import argparse

from ..builtin import DEMO_MODELS
from ..io.atomic import written_whole
from ..ops.draws import Draws
from ..pictures import sheet
from .common import load_pipeline, refuse_existing

_WIDTH = 300


def run(args: argparse.Namespace) -> int:
    paths = {name: args.output / f"{name}.png" for name in DEMO_MODELS}
    refuse_existing(paths.values(), args.overwrite)
    for name in DEMO_MODELS:
        pipeline = load_pipeline(name)
        case = pipeline.task.demo(Draws(0))
        assert case is not None
        [restored], [removed] = pipeline(case.degraded, return_dict=False)
        before, after = (f"{case.measure} {case.score(image):.3g}" for image in (case.degraded, restored))
        rows = pipeline.task.preview(case.degraded, removed, restored)[:1]
        with written_whole(paths[name]) as path:
            sheet(rows, [f"before: {before}", "removed", f"after: {after}"], _WIDTH).save(path)
        print(f"{name}: {before} -> {after}  ({paths[name]})")
    return 0
