"""Training checkpoints. `checkpoint-STEP/` appears whole or not at all.

It holds `state.pt`, with the run's settings, weights and optimiser, and `best/`, the best pipeline so far. Format 1
had no settings and no `best/`.
"""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..io.atomic import written_whole
from ..pipelines.base import EDAPipeline
from ..pipelines.stored import padded

FORMAT = 2


@dataclass
class Checkpoint:
    path: Path
    state: dict[str, Any]

    @property
    def pipeline_folder(self) -> Path | None:
        """Where the run's configs are. Format 1 has them only beside it, and only if the run came to an end."""
        folder = self.path / "best" if self.state["format"] > 1 else self.path.parent
        return folder if (folder / "model_index.json").is_file() else None

    def optimizer_state(self, groups: list[dict[str, Tensor]]) -> dict[int, dict[str, Tensor]]:
        """The moments of today's groups of named weights, by their place. New weights and channels have none yet."""
        names = [name for group in groups for name in group]
        known = [name for name in names if name in self.state["model"]]
        stored = self.state["optimizer"]
        if len(known) != sum(len(group["params"]) for group in stored["param_groups"]):
            raise ValueError(f"{self.path} trained other parts of the model: give the flags that its run had")
        weights = {name: weight for group in groups for name, weight in group.items()}
        moments = {}
        for place, values in stored["state"].items():
            name = known[place]
            moments[names.index(name)] = {
                key: _laid_out(padded(value, weights[name], name), weights[name]) if value.ndim else value
                for key, value in values.items()
            }
        return moments


def _laid_out(moment: Tensor, weight: Tensor) -> Tensor:
    """The fused optimiser walks a weight and its moments in memory order."""
    return torch.empty_like(weight, requires_grad=False).copy_(moment)


def _step_of(path: Path) -> int:
    return int(path.name.split("-")[1])


def list_checkpoints(folder: Path) -> list[Path]:
    """The whole checkpoints in a run's folder, oldest first."""
    found = [file.parent for file in folder.glob("checkpoint-*/state.pt")]
    return sorted((path for path in found if re.fullmatch(r"checkpoint-\d+", path.name)), key=_step_of)


def save_checkpoint(folder: Path, state: dict[str, Any], best: EDAPipeline, keep: int) -> Path:
    target = folder / f"checkpoint-{state['step']}"
    with written_whole(target) as scratch:
        best.save_pretrained(scratch / "best")
        torch.save({"format": FORMAT, **state}, scratch / "state.pt")
        if target.exists():
            target.replace(scratch.with_name("replaced"))
    for old in list_checkpoints(folder)[:-keep]:
        shutil.rmtree(old)
    return target


def load_checkpoint(folder: Path, which: str | None) -> Checkpoint | None:
    """The checkpoint to resume from, or None for a new run."""
    found = list_checkpoints(folder)
    if which is None or (which == "latest" and not found):
        return None
    path = found[-1] if which == "latest" else folder / which if (folder / which).is_dir() else Path(which)
    state = torch.load(path / "state.pt", map_location="cpu", weights_only=True)
    if state["format"] > FORMAT:
        raise ValueError(f"{path} was written by a newer eda-diffusers")
    return Checkpoint(path, state)


def check_output_dir(folder: Path, checkpoint: Checkpoint | None) -> None:
    """A run may not write over another, nor over its own future."""
    found = list_checkpoints(folder)
    if checkpoint is None and (found or (folder / "model_index.json").exists()):
        raise FileExistsError(f"{folder} holds a run: pass --resume_from_checkpoint latest, or another --output_dir")
    if checkpoint and found and _step_of(found[-1]) > checkpoint.state["step"]:
        name = checkpoint.path.name
        raise FileExistsError(f"{folder} holds later checkpoints than {name}: resume into another --output_dir")
