"""The one training loop."""

import copy
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from ..ops.draws import Draws
from ..pipelines.base import EDAPipeline
from ..scheduler import EDAScheduler, euler_step
from .arguments import parse_arguments
from .card import write_card
from .checkpoints import load_checkpoint, save_checkpoint
from .optimizer import Muon
from .recipe import Batch, Recipe

_DECAY_SHARE = 0.6
"""The learning rate falls to zero over this last share of a run."""


def _trainable(pipeline: EDAPipeline) -> nn.ModuleDict:
    return nn.ModuleDict({name: part for name, part in pipeline.components.items() if isinstance(part, nn.Module)})


class Objective(nn.Module):
    """The loss of a batch, as one module for Accelerate to wrap."""

    def __init__(self, recipe: Recipe, model: nn.ModuleDict, scheduler: EDAScheduler) -> None:
        super().__init__()
        self.recipe, self.model, self.scheduler = recipe, model, scheduler

    def forward(self, batch: Batch, times: Tensor) -> Tensor:
        """Starts from the forward process. Later levels are reached as in sampling, with the network's own errors."""
        recipe, scheduler = self.recipe, self.scheduler
        extra, losses = recipe.prepare(self.model, batch), []
        x = scheduler.add_noise(batch.clean, batch.noise, times[0])
        for index, t in enumerate(times):
            graded = index >= len(times) - recipe.args.rollout_steps
            with torch.set_grad_enabled(graded):
                output = recipe.predict(self.model, scheduler, scheduler.scale_model_input(x, t), t, batch)
            denoised, sigma = scheduler.denoised(output, t, x), scheduler.sigma(t, x)
            if graded:
                losses.append(recipe.loss(denoised, batch, sigma))
            else:
                torch.clear_autocast_cache()  # It holds copies of the weights that carry no gradient.
            if index + 1 < len(times):
                after = times[index + 1]
                u = euler_step(x / scheduler.scale(t, x), denoised.detach(), sigma, scheduler.sigma(after, x))
                x = scheduler.scale(after, x) * u
        return torch.stack(losses).mean() + extra


def _parameter_groups(model: nn.Module) -> list[dict[str, Any]]:
    """Hidden convolutions take Muon steps. A pretrained backbone learns slowly, so that it keeps its features."""
    groups: dict[str, dict[str, Any]] = {
        "hidden": {"params": [], "muon": True, "rate": 1.0},
        "backbone": {"params": [], "weight_decay": 0.0, "rate": 0.03},
        "other": {"params": [], "weight_decay": 0.0, "rate": 0.5},
    }
    for name, weight in model.named_parameters():
        hidden = weight.ndim == 4 and "conv_out" not in name
        if weight.requires_grad:
            groups["backbone" if ".backbone." in name else "hidden" if hidden else "other"]["params"].append(weight)
    return [group for group in groups.values() if group["params"]]


def train(recipe_class: type[Recipe], argv: Sequence[str] | None = None) -> EDAPipeline:
    """Trains as the command line says, saves the averaged weights in --output_dir, and returns that pipeline."""
    args = parse_arguments(recipe_class, argv)
    started = time.monotonic()
    accelerator = Accelerator(
        mixed_precision=args.mixed_precision,
        gradient_accumulation_steps=args.gradient_accumulation_steps,
        log_with="tensorboard",
        project_dir=args.output_dir,
    )
    state = load_checkpoint(args.output_dir, args.resume_from_checkpoint)
    recipe = recipe_class(args, accelerator.device)
    torch.manual_seed(args.seed)
    source = args.pretrained_model_name_or_path
    pipeline = recipe.pipeline_class.from_pretrained(source) if source else recipe.build()
    if state is not None:
        pipeline = recipe.resumed(pipeline, state["model"])
    pipeline.to(accelerator.device).set_progress_bar_config(disable=True)
    recipe.start(pipeline)
    for note in recipe.notes:
        accelerator.print(note)
    averaged = type(pipeline)(**copy.deepcopy(pipeline.components))
    averaged.set_progress_bar_config(disable=True)
    model, average = _trainable(pipeline).train(), _trainable(averaged).eval()
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    if args.compile:
        pipeline.unet.compile(dynamic=False)
    objective, optimizer = accelerator.prepare(
        Objective(recipe, model, pipeline.scheduler),
        Muon(_parameter_groups(model), args.learning_rate, args.weight_decay),
    )
    stored = {"model": model, "average": average, "optimizer": optimizer, "scaler": accelerator.scaler}
    stored = {name: part for name, part in stored.items() if part is not None}
    step = 0 if state is None else state["step"]
    for name in stored.keys() & (state or {}).keys():
        stored[name].load_state_dict(state[name])  # type: ignore[index]
    accelerator.init_trackers("logs")

    def progress() -> float:
        """The share of the run that is done, by steps or by the clock."""
        done = step / args.max_train_steps
        if args.max_minutes is not None:
            spent = torch.tensor((time.monotonic() - started) / 60 / args.max_minutes, device=accelerator.device)
            done = max(done, first + (1 - first) * accelerator.reduce(spent, "mean").item())
        return float(done)

    def validate() -> dict[str, float]:
        scores, picture = recipe.validate(averaged)
        accelerator.log({f"validation/{name}": value for name, value in scores.items()}, step=step)
        accelerator.get_tracker("tensorboard").log_images(
            {"validation": np.array(picture)[None]}, step, dataformats="NHWC"
        )
        figures = ", ".join(f"{name} {value:.4g}" for name, value in scores.items())
        accelerator.print(f"step {step}, {(time.monotonic() - started) / 60:.1f} min: {figures}", flush=True)
        return scores

    def checkpoint() -> None:
        parts = {name: part.state_dict() for name, part in stored.items()}
        save_checkpoint(args.output_dir, {"step": step, **parts}, args.checkpoints_total_limit)

    first = step / args.max_train_steps
    while (done := progress()) < 1:
        rate = args.learning_rate * min((step + 1) / args.lr_warmup_steps, 1, (1 - done) / _DECAY_SHARE)
        for group in optimizer.param_groups:
            group["lr"] = rate * group["rate"]
        total = torch.zeros((), device=accelerator.device)
        for part in range(args.gradient_accumulation_steps):
            draws = Draws([args.seed, step, part, accelerator.process_index], accelerator.device)
            with torch.no_grad():
                batch = recipe.batch(pipeline, draws)
            with accelerator.accumulate(objective):
                loss = objective(batch, recipe.timesteps(pipeline.scheduler, len(batch.clean), draws))
                accelerator.backward(loss)
            total += loss.detach() / args.gradient_accumulation_steps
        norm = accelerator.clip_grad_norm_(model.parameters(), args.max_grad_norm)
        total = accelerator.reduce(total, "mean")
        # In fp16 an overflowing gradient is routine: the scaler skips that step.
        if not total.isfinite() or (accelerator.scaler is None and not norm.isfinite()):
            bad_data = not all(part.isfinite().all() for part in (batch.clean, batch.noise, *batch.condition.values()))
            cause = "the data holds NaN or infinity" if bad_data else "the network diverged; lower --learning_rate"
            raise FloatingPointError(f"non-finite loss or gradient at step {step + 1}: {cause}")
        with accelerator.autocast():  # Muon's matrix products tolerate low precision.
            optimizer.step()
        optimizer.zero_grad()
        step += 1
        with torch.no_grad():
            for mean, weight in zip(average.parameters(), model.parameters(), strict=True):
                mean.lerp_(weight, 1 - min(args.ema_decay, step / (step + 9)))
        accelerator.log({"loss": total.item(), "learning_rate": rate}, step=step)
        if accelerator.is_main_process and step % args.checkpointing_steps == 0:
            checkpoint()
        if accelerator.is_main_process and step % args.validation_steps == 0:
            validate()

    if accelerator.is_main_process:
        checkpoint()
        averaged.card = write_card(recipe, averaged, pipeline, step, validate())
        averaged.save_pretrained(args.output_dir)
    accelerator.end_training()
    if accelerator.is_main_process and args.push_to_hub:
        print(averaged.push_to_hub(args.hub_model_id or args.output_dir.resolve().name, private=not args.hub_public))
    return averaged
