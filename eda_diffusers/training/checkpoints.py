"""Training checkpoints: `checkpoint-STEP/state.pt`, which appears whole or not at all."""

import re
import shutil
from pathlib import Path
from typing import Any

import torch

from ..io.atomic import written_whole

FORMAT = 1


def list_checkpoints(folder: Path) -> list[Path]:
    """The whole checkpoints in a run's folder, oldest first."""
    found = [file.parent for file in folder.glob("checkpoint-*/state.pt")]
    numbered = [path for path in found if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(numbered, key=lambda path: int(path.name.split("-")[1]))


def save_checkpoint(folder: Path, state: dict[str, Any], keep: int) -> None:
    with written_whole(folder / f"checkpoint-{state['step']}" / "state.pt") as file:
        torch.save({"format": FORMAT, **state}, file)
    for old in list_checkpoints(folder)[:-keep]:
        shutil.rmtree(old)


def load_checkpoint(folder: Path, which: str | None) -> dict[str, Any] | None:
    """The state to resume from, or None for a new run. A new run may not write over an earlier one."""
    found = list_checkpoints(folder)
    if which is None or (which == "latest" and not found):
        if found or (folder / "model_index.json").exists():
            raise FileExistsError(
                f"{folder} holds a run: pass --resume_from_checkpoint latest, or another --output_dir"
            )
        return None
    path = found[-1] if which == "latest" else folder / which if (folder / which).is_dir() else Path(which)
    state: dict[str, Any] = torch.load(path / "state.pt", map_location="cpu", weights_only=True)
    if state["format"] > FORMAT:
        raise ValueError(f"{path} was written by a newer eda-diffusers")
    if found and int(found[-1].name.split("-")[1]) > state["step"]:
        raise FileExistsError(f"{folder} holds later checkpoints than {path.name}: resume into another --output_dir")
    return state
