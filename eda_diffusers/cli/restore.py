"""`eda-diffusers restore`."""

import argparse
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..io.atomic import Claim
from ..io.facts import Unfit
from ..io.sorting import Item, Sorter
from ..pictures import PICTURE_WIDTH, sheet
from ..pipelines.restoration import EDARestorationPipeline
from .common import PREVIEW_TITLES, call_options, load_pipeline, refuse_existing
from .derivatives import describe_derivatives
from .jobs import Job, check_targets, common_root, label_of, plan
from .outcomes import FAILED, PASSED_OVER, RESTORED, UNCHANGED, Outcome, conclude, print_passed_over, say
from .outputs import Opened, claim
from .process import describe

_UNCERTAINTY_RUNS = 4
_WRITERS = 2
"""Compressing an output takes longer than restoring it."""
_LONGEST_WAIT = timedelta(days=7)
"""For the other processes of a cohort."""


class Call(NamedTuple):
    """Jobs that go through the pipeline together."""

    jobs: list[Job]
    options: dict[str, Any]


class Work(NamedTuple):
    root: Path
    """The deepest folder that holds all the inputs."""
    jobs: list[Job]
    calls: list[Call]
    decided: list[Outcome]
    """Of the inputs that are passed over or failed before any model runs."""


def run(args: argparse.Namespace) -> int:
    team = _team(args)
    device = args.device or (team and str(team.device))
    pipeline = load_pipeline(args.model, device, args.dtype, args.compile)
    root, jobs, calls, outcomes = prepare(args, pipeline)
    if team:
        team.wait_for_everyone()  # Each process plans from the same files, before any writes.
        calls = calls[team.process_index :: team.num_processes]
    if not team or team.is_main_process:
        print_passed_over(outcomes)

    done = []
    for outcome in restore_all(pipeline, calls, args):
        done.append(outcome)
        if outcome.status != FAILED:
            say(outcome.line())
    if team:
        from accelerate.utils import gather_object

        done, is_main = gather_object(done), team.is_main_process
        team.destroy_process_group()
        if not is_main:
            return 0
    describe_derivatives(root, Path(args.output), jobs, pipeline.model_name)
    outcomes = sorted(outcomes + done, key=lambda outcome: outcome.input)
    status = conclude(outcomes, pipeline.model_name, args.report)
    if all(outcome.status == PASSED_OVER and outcome.output is None for outcome in outcomes):
        kind = "photos" if pipeline.task.medium == "photo" else "scans"
        raise ValueError(f"no {kind} to restore in {', '.join(map(str, args.inputs))}")
    return status


def _team(args: argparse.Namespace) -> Any:
    """The processes that `accelerate launch` or `torchrun` started, if there are several."""
    if int(os.environ.get("WORLD_SIZE", 1)) < 2 or "MASTER_ADDR" not in os.environ:
        return None
    from accelerate import PartialState

    return PartialState(cpu=args.device == "cpu" or not torch.cuda.is_available(), timeout=_LONGEST_WAIT)


def prepare(args: argparse.Namespace, pipeline: EDARestorationPipeline) -> Work:
    """Sorts the inputs and plans their outputs. Nothing is written yet."""
    task, options = pipeline.task, call_options(args, pipeline)
    if args.save_uncertainty:
        options["ensemble_size"] = args.ensemble_size or _UNCERTAINTY_RUNS
        if options["ensemble_size"] < 2:
            raise ValueError("--save-uncertainty needs an --ensemble-size of at least 2")
    if args.save_mask and not task.finds_mask:
        raise ValueError(f"{args.model} looks for no mask, so it takes no --save-mask")
    inputs = [Path(os.path.normpath(path.absolute())) for path in args.inputs]
    option_files = [value for value in options.values() if isinstance(value, Path)]
    skipped = {path.resolve() for path in (Path(args.output), args.mask, args.report, *option_files) if path}
    items = Sorter(task.medium, task.modality, args.force, skipped).sort(inputs)
    jobs = plan(items, inputs, args, task)

    reads = [file for item in items if item.is_image for file in item.files]
    reads += [
        *option_files,
        *{job.mask for job in jobs if job.mask},
        *(f for job in jobs for f in job.followers.values()),
    ]
    check_targets(reads, [*(path for job in jobs for path in job.writes), *filter(None, [args.report])])
    refuse_existing(filter(None, [args.report]), args.overwrite or args.skip_existing)
    by_label = {job.label: job for job in jobs}
    calls = [Call([by_label[name] for name in names], own) for names, own in task.batches(list(by_label), options)]
    return Work(common_root(inputs), jobs, calls, [_decided(item) for item in items if item.passed_over or item.error])


def _decided(item: Item) -> Outcome:
    details = {} if isinstance(item.source, Path) else {"series": item.source.title, "files": len(item.files)}
    summary = item.passed_over or " ".join(str(item.error).split())
    summary += f" ({details['series']})" if details else ""
    return Outcome(label_of(item), PASSED_OVER if item.passed_over else FAILED, summary, details=details)


def restore_all(pipeline: EDARestorationPipeline, calls: list[Call], args: argparse.Namespace) -> Iterator[Outcome]:
    """While one call is restored, the next is read and earlier ones are written. Whatever one does, the rest go on."""
    if args.skip_existing:
        for call in calls:
            yield from (
                Outcome(job.label, PASSED_OVER, "already restored", job.output) for job in call.jobs if _exists(job)
            )
        calls = [call for call in calls if not all(map(_exists, call.jobs))]

    def read(call: Call) -> list[tuple[Opened, Claim | None]]:
        """Of files that belong together, all are read, though some may have been written before."""
        claims = [None if args.skip_existing and _exists(job) else claim(job, args.overwrite) for job in call.jobs]
        return [(Opened.of(job, pipeline.task.medium), one) for job, one in zip(call.jobs, claims, strict=True)]

    writing: deque[tuple[Outcome, Future[None]]] = deque()
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(_WRITERS) as writer:
        reading = deque(reader.submit(read, call) for call in calls[:1])
        for index, call in enumerate(calls):
            reading.extend(reader.submit(read, later) for later in calls[index + 1 : index + 2])
            try:
                writing.extend(_restore(pipeline, reading.popleft().result(), call.options, args.force, writer))
            except Exception as error:
                yield from (_failure(job, error) for job in call.jobs)
            while len(writing) > _WRITERS or (writing and writing[0][1].done()):
                yield _written(*writing.popleft())
        while writing:
            yield _written(*writing.popleft())


def _exists(job: Job) -> bool:
    return all(path.exists() for path in job.writes)


def _failure(job: Job, error: BaseException) -> Outcome:
    if isinstance(error, Unfit) and not job.item.is_named:
        return Outcome(job.label, PASSED_OVER, error.reason)
    return Outcome(job.label, FAILED, describe(error))


def _written(outcome: Outcome, writing: Future[None]) -> Outcome:
    error = writing.exception()
    return outcome if error is None else Outcome(outcome.input, FAILED, describe(error))


def _restore(
    pipeline: EDARestorationPipeline,
    inputs: list[tuple[Opened, Claim | None]],
    options: dict[str, Any],
    force: bool,
    writer: ThreadPoolExecutor,
) -> Iterator[tuple[Outcome, Future[None]]]:
    jobs = [opened.job for opened, _ in inputs]
    result = pipeline(
        [opened.image for opened, _ in inputs],
        mask=[job.mask for job in jobs],
        return_masks="mask" in jobs[0].side_outputs,
        force=force and all(job.item.is_named for job in jobs),
        **options,
    )
    for index, (opened, claimed) in enumerate(inputs):
        if claimed is None:
            continue
        job, report, restored = opened.job, result.reports[index], result.images[index]
        lists = {"degradation": result.degradations, "mask": result.masks, "uncertainty": result.uncertainties}
        maps = {name: values[index] for name, values in lists.items() if values}
        if "preview" in job.side_outputs:
            rows = pipeline.task.preview(opened.image, maps["degradation"], restored)
            maps["preview"] = sheet(rows, PREVIEW_TITLES, PICTURE_WIDTH)
        details = report | ({"mask": str(job.mask)} if job.mask else {})
        outcome = Outcome(
            job.label, RESTORED if report["changed"] else UNCHANGED, report["summary"], job.output, details
        )
        yield outcome, writer.submit(claimed.write, opened.writers(restored, maps, pipeline.maker, report))
