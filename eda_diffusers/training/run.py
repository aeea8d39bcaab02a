"""A run's state: the weights, their moving average, the best so far, and the optimiser."""

import copy
from collections.abc import Generator, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import torch
from accelerate import Accelerator
from diffusers.training_utils import EMAModel
from torch import Tensor, nn

from ..networks import lay_out
from ..ops.draws import Draws
from ..pipelines.base import EDAPipeline
from ..pipelines.stored import upgraded_weights
from .batches import Batches
from .checkpoints import Checkpoint
from .optimizer import Muon
from .recipe import Batch, Recipe, Validation

_GROUPS: dict[str, dict[str, Any]] = {
    "hidden": {"muon": True, "rate": 1.0},
    "pretrained": {"weight_decay": 0.0, "rate": 0.03},
    "other": {"weight_decay": 0.0, "rate": 0.5},
}
"""Hidden convolutions take Muon steps. `rate` is each group's share of the learning rate."""


@dataclass
class Score:
    step: int
    merit: float
    scores: dict[str, float]


def trainable(pipeline: EDAPipeline) -> nn.ModuleDict:
    return nn.ModuleDict({name: part for name, part in pipeline.components.items() if isinstance(part, nn.Module)})


def _copy(pipeline: EDAPipeline) -> EDAPipeline:
    twin = type(pipeline).from_pipe(pipeline, **copy.deepcopy(pipeline.components))
    twin.set_progress_bar_config(disable=True)
    trainable(twin).eval()
    return twin


class _Objective(nn.Module):
    """The loss of a batch, as one module for Accelerate to wrap."""

    def __init__(self, recipe: Recipe, pipeline: EDAPipeline) -> None:
        super().__init__()
        self.recipe, self.pipeline, self.model = recipe, pipeline, trainable(pipeline)

    def forward(self, batch: Batch, draws: Draws) -> Tensor:
        return self.recipe.objective(self.pipeline, batch, draws)


class Run:
    """`pipeline` is trained. `best` is a copy of it that holds the weights to be saved."""

    def __init__(self, recipe: Recipe, pipeline: EDAPipeline, accelerator: Accelerator) -> None:
        args = recipe.args
        self.recipe, self.pipeline, self.accelerator = recipe, pipeline, accelerator
        lay_out(pipeline.unet)
        self.averaged, self.best = _copy(pipeline), _copy(pipeline)
        self.model = trainable(pipeline).train()
        self.step = 0
        self.first_score: Score | None = None
        self.best_score: Score | None = None
        if args.gradient_checkpointing:
            pipeline.unet.enable_gradient_checkpointing()
        if args.compile:
            pipeline.unet.compile(dynamic=False)
        self.groups = self._named_groups()
        groups = [{"params": list(weights.values()), **_GROUPS[kind]} for kind, weights in self.groups.items()]
        self.objective, self.optimizer = accelerator.prepare(
            _Objective(recipe, pipeline), Muon(groups, args.learning_rate, args.weight_decay)
        )
        self.average = EMAModel(self.model.parameters(), decay=args.ema_decay, foreach=True)

    def _named_groups(self) -> dict[str, dict[str, Tensor]]:
        pretrained = set(self.recipe.pretrained_parameters(self.pipeline))
        groups: dict[str, dict[str, Tensor]] = {kind: {} for kind in _GROUPS}
        for name, weight in self.model.named_parameters():
            hidden = weight.ndim == 4 and "conv_out" not in name
            if weight.requires_grad:
                groups["pretrained" if weight in pretrained else "hidden" if hidden else "other"][name] = weight
        return {kind: weights for kind, weights in groups.items() if weights}

    def batches(self) -> Generator[tuple[Batch, Draws]]:
        """From the next step on. Processes that make them get a copy of the pipeline, as it is now."""
        recipe, accelerator = self.recipe, self.accelerator
        pipeline = _copy(self.averaged).to(recipe.device) if recipe.args.dataloader_num_workers else self.pipeline
        return Batches(recipe, pipeline, accelerator.process_index).starting_at(self.step, accelerator.device)

    def take_step(self, batches: Iterator[tuple[Batch, Draws]], rate: float) -> float:
        """One optimiser step, at this learning rate. Returns its loss."""
        accelerator, args, losses = self.accelerator, self.recipe.args, []
        for _ in range(args.gradient_accumulation_steps):
            batch, draws = next(batches)
            with accelerator.accumulate(self.objective):
                loss = self.objective(batch, draws)
                accelerator.backward(loss)
            losses.append(loss.detach())
        norm = accelerator.clip_grad_norm_(self.model.parameters(), args.max_grad_norm)
        mean = accelerator.reduce(torch.stack(losses).mean(), "mean")
        # In fp16 an overflowing gradient is routine: the scaler skips that step.
        if not mean.isfinite() or (accelerator.scaler is None and not norm.isfinite()):
            tensors = [part for part in (batch.clean, batch.noise, *batch.condition.values()) if torch.is_tensor(part)]
            sound = all(part.isfinite().all() for part in tensors)
            cause = "the network diverged; lower --learning_rate" if sound else "the data holds NaN or infinity"
            raise FloatingPointError(f"non-finite loss or gradient at step {self.step + 1}: {cause}")
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["rate"]
        with accelerator.autocast():  # Muon's matrix products tolerate low precision.
            self.optimizer.step()
        self.optimizer.zero_grad()
        self.average.step(self.model.parameters())
        self.step += 1
        return float(mean)

    def _averaged_weights(self) -> dict[str, Tensor]:
        averaged = trainable(self.averaged)
        averaged.load_state_dict(self.model.state_dict())  # For the buffers, which are not averaged.
        self.average.copy_to(averaged.parameters())
        return averaged.state_dict()

    def validate(self) -> Validation:
        """Scores the moving average, and keeps it if it is the best so far."""
        weights = self._averaged_weights()
        with torch.no_grad():
            validation = self.recipe.validate(self.averaged)
        score = Score(self.step, float(validation.merit), {name: float(x) for name, x in validation.scores.items()})
        self.first_score = self.first_score or score
        if self.best_score is None or score.merit > self.best_score.merit or self.recipe.args.keep == "last":
            self.best_score = score
            trainable(self.best).load_state_dict(weights)
        return validation

    def state_dict(self) -> dict[str, Any]:
        scaler = self.accelerator.scaler
        return {
            "step": self.step,
            "model": self.model.state_dict(),
            "average": self._averaged_weights(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": scaler and scaler.state_dict(),
            "scores": [asdict(score) for score in (self.first_score, self.best_score) if score],
        }

    def resume(self, checkpoint: Checkpoint) -> None:
        """`best` keeps the weights that the pipeline was loaded with, which are the checkpoint's best."""
        state, averaged = checkpoint.state, trainable(self.averaged)
        try:
            for module, part in ((self.model, "model"), (averaged, "average")):
                module.load_state_dict(upgraded_weights(state[part], module.state_dict()))
        except ValueError as error:
            raise ValueError(f"{checkpoint.path} does not fit: {error}; give the flags that its run had") from error
        self.step = state["step"]
        self.average.load_state_dict(
            {"shadow_params": [w.data for w in averaged.parameters()], "optimization_step": self.step}
        )
        moments = checkpoint.optimizer_state(list(self.groups.values()))
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        if self.accelerator.scaler and state.get("scaler"):
            self.accelerator.scaler.load_state_dict(state["scaler"])
        if state.get("scores"):
            self.first_score, self.best_score = (Score(**score) for score in state["scores"])
