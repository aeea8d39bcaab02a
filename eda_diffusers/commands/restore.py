"""`eda-diffusers restore`."""

import argparse
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..cli import describe
from ..io.atomic import written_whole
from ..io.photo_files import open_photo, save_map
from ..io.volume_files import open_volume
from ..pictures import sheet
from ..pipelines.restoration import EDARestorationPipeline
from .common import PREVIEW_TITLES, load_pipeline, preview_rows, refuse_existing
from .jobs import Job, plan

Writers = dict[Path, Callable[[Path], Any]]


def _is_blank(values: np.ndarray, axes: tuple[int, ...] | None) -> bool:
    if values.dtype.kind not in "buif" or not values.size:
        return False  # The task names what is wrong with it.
    return not (np.fmax.reduce(values, axes) > np.fmin.reduce(values, axes)).any()


def _restore(pipeline: EDARestorationPipeline, job: Job, steps: int) -> Writers:
    """Restores one input, and returns what writes each of its outputs."""
    save: Callable[..., None]
    if pipeline.task.medium == "photo":
        assert isinstance(job.source, Path)
        photo = open_photo(job.source)
        image, save, save_removed = photo.pixels, photo.save, save_map
        blank = _is_blank(image, (0, 1))
    else:
        scan = open_volume(job.source)
        image, save = scan.image, partial(scan.save, into_folder=job.into_folder)
        save_removed = scan.save_as_volume  # type: ignore[assignment]
        blank = _is_blank(np.asanyarray(scan.image.dataobj), None)
    if blank:
        raise ValueError("the image is blank: it has the same value everywhere")
    [restored], [removed] = pipeline(image, steps, mask=job.mask, return_dict=False)
    writers: Writers = {job.output: partial(save, restored)}
    if job.degradation:
        writers[job.degradation] = partial(save_removed, removed)
    if job.preview:
        writers[job.preview] = sheet(preview_rows(pipeline.task, image, removed, restored), PREVIEW_TITLES, 384).save
    return writers


def _write(writers: Writers) -> None:
    """No output moves into place until all of a job's are written, and the main one moves last."""
    with ExitStack() as stack:
        for path, write in writers.items():
            try:
                write(stack.enter_context(written_whole(path.resolve())))
            except OSError as error:
                while isinstance(error.__cause__, OSError):  # pydicom wraps it, with a traceback in the message.
                    error = error.__cause__
                raise OSError(f"cannot write {path}: {error.strerror or error}") from error


def run(args: argparse.Namespace) -> int:
    pipeline = load_pipeline(args)
    jobs = plan(args, pipeline.task)
    failures: list[str] = []

    def finish(job: Job, outcome: "Future[None] | Exception") -> None:
        error = outcome if isinstance(outcome, Exception) else outcome.exception()
        name = os.path.relpath(job.label) if job.label.is_relative_to(Path.cwd()) else job.label
        if error is None:
            print(f"{name} -> {job.output}", flush=True)
        else:
            failures.append(f"{name}: {describe(error)}")

    # One job is compressed and written while the next is read and restored.
    with ThreadPoolExecutor(1) as writer:
        waiting = None
        for job in jobs:
            if args.skip_existing and all(path.exists() for path in job.writes):
                continue
            outcome: Future[None] | Exception
            try:
                refuse_existing(job.writes, args.overwrite)
                outcome = writer.submit(_write, _restore(pipeline, job, args.steps))
            except Exception as error:  # Whatever one file does, the batch goes on.
                outcome = error.with_traceback(None)
            if waiting:
                finish(*waiting)
            waiting = job, outcome
        if waiting:
            finish(*waiting)

    if failures and len(jobs) > 1:
        print(f"eda-diffusers: {len(failures)} of {len(jobs)} inputs failed:", file=sys.stderr)
    for failure in failures:
        print(f"eda-diffusers: {failure}", file=sys.stderr)
    return int(bool(failures))
