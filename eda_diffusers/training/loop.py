"""The one training loop."""

import argparse
import atexit
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from tqdm.auto import tqdm

from ..pipelines.base import EDAPipeline
from ..pipelines.cards import licence_of
from .arguments import make_parser, parse_arguments, settings_of
from .card import Lineage, write_card
from .checkpoints import Checkpoint, check_output_dir, load_checkpoint, save_checkpoint
from .publishing import check_hub, repository_of
from .recipe import Recipe
from .run import Run

_DECAY_SHARE = 0.6
"""The learning rate falls to zero over this last share of a run."""
_MOST_STEPS_UNSCORED = 500
_FEWEST_STEPS_UNSCORED = 10
_SECONDS_BETWEEN_LINES = 10.0
"""For the progress bar in a log file. On a terminal it is redrawn each second."""


def train(recipe_class: type[Recipe], argv: Sequence[str] | None = None) -> EDAPipeline:
    """Trains a model, and saves it in --output_dir with its card.

    Args:
        recipe_class: What to train.
        argv: Flags such as `["--max_train_steps", "100"]`; the command line's if not given. `--help` lists them.

    Returns:
        The saved pipeline: the moving average of the weights, where it scored best on validation.

    Example:
        >>> from eda_diffusers.tasks.general.recipe import RestorationRecipe
        >>> pipe = train(RestorationRecipe, ["--train_data_dir", "pairs", "--max_minutes", "3"])  # doctest: +SKIP
    """
    started = time.monotonic()
    args, checkpoint, pipeline = _open(recipe_class, argv)
    lineage = Lineage.of(args, pipeline, checkpoint)
    accelerator = Accelerator(
        mixed_precision=args.mixed_precision,
        gradient_accumulation_steps=args.gradient_accumulation_steps,
        log_with=None if args.report_to == "none" else args.report_to,
        project_dir=args.output_dir,
    )
    # The group of processes is left up, since a script may train several models.
    atexit.register(accelerator.state.destroy_process_group)
    if args.push_to_hub:
        check_hub(args, lineage)
    recipe = recipe_class(args, torch.device("cpu") if args.dataloader_num_workers else accelerator.device)
    torch.manual_seed(args.seed)
    pipeline = pipeline or recipe.build()
    pipeline.to(accelerator.device).set_progress_bar_config(disable=True)
    recipe.start(pipeline)
    run = Run(recipe, pipeline, accelerator)
    if checkpoint:
        run.resume(checkpoint)
        recipe.notes = checkpoint.state.get("notes", recipe.notes)
    for note in recipe.notes:
        accelerator.print(note)

    accelerator.init_trackers("logs")
    launch = _Launch(run, lineage, checkpoint, started)
    try:
        launch.train()
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()
    if accelerator.is_main_process:
        launch.finish()
    accelerator.wait_for_everyone()
    return run.best


def _open(
    recipe_class: type[Recipe], argv: Sequence[str] | None
) -> tuple[argparse.Namespace, Checkpoint | None, EDAPipeline | None]:
    """The run's flags, the checkpoint that it resumes, and the pipeline that it starts from unless it is new."""
    given = make_parser(recipe_class).parse_args(argv)
    checkpoint = load_checkpoint(given.output_dir, given.resume_from_checkpoint)
    source = (checkpoint and checkpoint.pipeline_folder) or given.pretrained_model_name_or_path
    pipeline = recipe_class.pipeline_class.from_pretrained(source) if source else None
    stored: dict[str, Any] = {}
    if checkpoint:
        stored = {"output_dir": str(checkpoint.path.parent), **checkpoint.state.get("settings", {})}
        if checkpoint.state["format"] == 1 and pipeline and checkpoint.pipeline_folder:
            licence = licence_of(pipeline.card).get("license", "unknown")
            stored |= recipe_class.settings_of(pipeline) | ({} if licence == "unknown" else {"license": licence})
        elif checkpoint.state["format"] == 1:
            print(f"{checkpoint.path} holds no settings and has no pipeline beside it, so they come from the flags")
    args = parse_arguments(recipe_class, argv, stored)
    check_output_dir(args.output_dir, checkpoint)
    return args, checkpoint, pipeline


class _Launch:
    """One stretch of a run, from its start or a checkpoint to its end or an interruption."""

    def __init__(self, run: Run, lineage: Lineage, checkpoint: Checkpoint | None, started: float) -> None:
        self.run, self.lineage, self.started = run, lineage, started
        self.args, self.accelerator = run.recipe.args, run.accelerator
        self.first = run.step / self.args.max_train_steps
        """The share of the run that was done before this launch."""
        state = checkpoint.state if checkpoint else {}
        if state.get("done", 1) < 1 and state["settings"]["max_train_steps"] == self.args.max_train_steps:
            self.first = state["done"]
        self.scored_at: int | None = None

    def minutes(self) -> float:
        return (time.monotonic() - self.started) / 60

    def train(self) -> None:
        run, args = self.run, self.args
        third = max(args.max_train_steps // 3, _FEWEST_STEPS_UNSCORED)
        validation_steps = args.validation_steps or min(third, _MOST_STEPS_UNSCORED)
        if run.first_score is None:
            self.validate()
        with _signals() as received, self._bar() as bar, closing(run.batches()) as batches:
            while True:
                done, interruption = self._agree(received)
                if interruption:
                    path = self.save_checkpoint(done)
                    self.accelerator.print(f"Interrupted. To go on, pass --resume_from_checkpoint {path}", flush=True)
                    raise SystemExit(128 + interruption)
                bar.update(min(done, 1) - bar.n)
                if done >= 1:
                    break
                rate = args.learning_rate * min((run.step + 1) / args.lr_warmup_steps, 1, (1 - done) / _DECAY_SHARE)
                loss = run.take_step(batches, rate)
                self.accelerator.log({"loss": loss, "learning_rate": rate}, step=run.step)
                bar.set_postfix_str(f"step {run.step}, loss {loss:.3f}", refresh=False)
                if run.step % validation_steps == 0:
                    self.validate()
                if run.step % args.checkpointing_steps == 0:
                    self.save_checkpoint(done)
        self.validate()

    def _bar(self) -> Any:
        """It starts at the share of the clock that loading took, which would otherwise pass for fast progress."""
        done, _ = self._agree([])
        return tqdm(
            total=1.0,
            initial=min(done, 1),
            disable=not self.accelerator.is_main_process,
            mininterval=1.0 if sys.stderr.isatty() else _SECONDS_BETWEEN_LINES,
            miniters=0,
            bar_format="{percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left{postfix}",
        )

    def _agree(self, received: list[int]) -> tuple[float, int]:
        """The share of the run that is done, by steps or by the clock, and any signal: the same in all processes."""
        own = torch.tensor([[self.minutes(), max(received, default=0)]], device=self.accelerator.device)
        minutes, interruption = self.accelerator.gather(own).amax(0).tolist()
        done, budget = self.run.step / self.args.max_train_steps, self.args.max_minutes
        if budget is not None:
            done = max(done, self.first + (1 - self.first) * minutes / budget if budget else 1)
        return done, int(interruption)

    def validate(self) -> None:
        if not self.accelerator.is_main_process or self.scored_at == self.run.step:
            return
        self.scored_at = step = self.run.step
        validation = self.run.validate()
        self.accelerator.log({f"validation/{name}": float(x) for name, x in validation.scores.items()}, step=step)
        for tracker in self.accelerator.trackers:
            if tracker.name == "tensorboard" and validation.picture:
                tracker.log_images({"validation": np.array(validation.picture)[None]}, step, dataformats="NHWC")
        figures = ", ".join(f"{name} {value:.4g}" for name, value in validation.scores.items())
        tqdm.write(f"step {step}, {self.minutes():.1f} min: {figures}")
        sys.stdout.flush()

    def save_checkpoint(self, done: float) -> Path | None:
        if not self.accelerator.is_main_process:
            return None
        run, args, settings = self.run, self.args, settings_of(self.args)
        if args.max_minutes is not None:
            settings["max_minutes"] = max(args.max_minutes - self.minutes(), 0.0)
        run.best.card = write_card(run, self.lineage)
        state = {"settings": settings, "done": done, "lineage": vars(self.lineage), "notes": run.recipe.notes}
        return save_checkpoint(args.output_dir, run.state_dict() | state, run.best, args.checkpoints_total_limit)

    def finish(self) -> None:
        run, args = self.run, self.args
        self.save_checkpoint(1.0)
        run.best.save_pretrained(args.output_dir)
        assert run.first_score is not None and run.best_score is not None
        if run.best_score.step == run.first_score.step < run.step:
            unpushed = ", and nothing is pushed" * args.push_to_hub
            print(f"Training did not beat the starting model on validation. {args.output_dir} holds that{unpushed}.")
            return
        print(f"Saved the weights of step {run.best_score.step} in {args.output_dir}")
        if args.push_to_hub:
            print(run.best.push_to_hub(repository_of(args), private=not args.hub_public))


@contextmanager
def _signals() -> Iterator[list[int]]:
    """Notes SIGINT and SIGTERM, so that the step can end first. A second one acts at once."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.getsignal(number) for number in numbers}

    def note(number: int, _: object) -> None:
        received.append(number)
        signal.signal(number, earlier[signal.Signals(number)])

    for number in numbers:
        signal.signal(number, note)
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
