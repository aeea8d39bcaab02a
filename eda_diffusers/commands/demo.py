"""`eda-diffusers demo`: degrades generated scans and a sample photo, and restores them."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ..io.atomic import written_whole
from ..io.photo import Photo
from ..metrics import field_error, psnr
from ..ops.draws import Draws
from ..ops.filters import blur, dilate
from ..pictures import sheet
from ..pipelines.restoration import EDARestorationPipeline
from ..simulation.anatomy import made_up_head
from ..simulation.ct import Scanner
from ..simulation.implants import made_up_slice
from ..simulation.mri import coil_field
from ..simulation.samples import sample_photos
from ..simulation.shadows import cast_shadow
from .common import preview_rows, refuse_existing


@dataclass
class Case:
    degraded: Any
    measure: str
    score: Callable[[Any], float]


def biased_head(draws: Draws, spacing: float = 1.5) -> Case:
    head = made_up_head(draws, spacing)
    assert head.t1 is not None and head.brain is not None
    clean, brain = blur(head.t1[head.labels.long()], 0.6, ndim=3), head.brain[head.labels.long()]
    field = coil_field(clean.shape, draws)
    field = ((field - field[brain].mean()) * 0.2 / field[brain].std()).exp()
    biased = torch.hypot(clean * field + 3 * draws.normal(*clean.shape), 3 * draws.normal(*clean.shape))
    return Case(biased.numpy(), "field error", partial(field_error, reference=biased / field, region=brain))


def slice_with_screws(draws: Draws, size: int = 384) -> Case:
    y, x = draws.grid((size, size))
    metal = ((x.abs() - 0.13).hypot((y - 0.38) / 2) < 0.028).float()
    scanner = Scanner(pixel_mm=300 / size, photons=2e6)
    pair = scanner.scan(made_up_slice(size, draws)[None], metal[None], "steel", draws)
    degraded, clean = (hu[0].clamp(-1024, 3071) for hu in pair)
    tissue = dilate(metal[None, None], 2)[0, 0] == 0

    def score(hu: Any) -> float:
        return psnr(hu.clip(-1000, 1600), clean.clamp(-1000, 1600).T.flip(0, 1), tissue.T.flip(0, 1), 2600)

    return Case(degraded.T.flip(0, 1).numpy(), "PSNR", score)


def shadowed_photo(draws: Draws) -> Case:
    clean = Photo.of(sample_photos(("chelsea",))[0]).tensor()
    y, x = draws.grid(clean.shape[2:])
    outline = ((x + 0.5 * y + 0.1 * (4 * y).sin() - 0.15).abs() < 0.25).float()
    degraded = cast_shadow(clean, outline[None, None], draws)[0][0]
    return Case(degraded, "PSNR", partial(psnr, reference=clean[0]))


CASES: dict[str, Callable[[Draws], Case]] = {
    "mri-bias": biased_head,
    "ct-metal": slice_with_screws,
    "shadow": shadowed_photo,
}


def run(args: argparse.Namespace) -> int:
    paths = {name: args.output / f"{name}.png" for name in CASES}
    refuse_existing(paths.values(), args.overwrite)
    for name, make in CASES.items():
        pipeline, case = EDARestorationPipeline.from_pretrained(name), make(Draws(0))
        pipeline.set_progress_bar_config(disable=True)
        [restored], [removed] = pipeline(case.degraded, return_dict=False)
        before, after = (f"{case.measure} {case.score(image):.3g}" for image in (case.degraded, restored))
        rows = preview_rows(pipeline.task, case.degraded, removed, restored)[:1]
        with written_whole(paths[name]) as path:
            sheet(rows, [f"before: {before}", "removed", f"after: {after}"], 300).save(path)
        print(f"{name}: {before} -> {after}  ({paths[name]})")
    return 0
