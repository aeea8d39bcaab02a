"""Builds a pipeline's components from a folder, and upgrades what earlier releases saved.

Only classes that are already imported, and the package's own, are ever built, so a folder cannot run code.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from diffusers import ModelMixin, UNet2DModel
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from ..builtin import import_task
from ..lookup import find_class
from ..scheduler import EDAScheduler
from ..task import Task

_GAUSSIAN_SCHEDULERS = ("DDPMScheduler", "DDIMScheduler")
"""A Hub model's config for one of these is read as ours."""
_WEIGHTS = "diffusion_pytorch_model{}.safetensors"


def load_scheduler(folder: Path, module: str, name: str) -> EDAScheduler:
    kind = EDAScheduler if name in _GAUSSIAN_SCHEDULERS else find_class(EDAScheduler, module, name)
    return kind.from_pretrained(folder)  # type: ignore[no-any-return]


def load_network(folder: Path, module: str, name: str, **options: Any) -> ModelMixin:
    return find_class(ModelMixin, module, name).from_pretrained(folder, **options)


def stored_layout(task_folder: Path) -> int:
    """Format 1 named none."""
    return int(Task.load_config(task_folder).get("_layout", 1))


def load_task(folder: Path, module: str, name: str, variant: str | None, use_safetensors: bool) -> Task:
    import_task(name)
    kind: type[Task] = find_class(Task, module, name)
    config, layout = kind.load_config(folder), stored_layout(folder)
    if layout > kind.layout:
        raise ValueError(f"this {name} has layout {layout}, which is newer than the installed one: upgrade the package")
    if layout < kind.layout:
        config = kind.upgraded_config(config)
    task: Task = kind.from_config({**config, "_layout": kind.layout})
    file = folder / _WEIGHTS.format(f".{variant}" if variant else "")
    if use_safetensors or file.exists():
        weights = load_file(file)
    else:
        weights = torch.load(file.with_suffix(".bin"), map_location="cpu", weights_only=True)
    task.load_state_dict(upgraded_weights(weights, task.state_dict()) if layout < kind.layout else weights)
    return task.eval()  # type: ignore[no-any-return]


def upgraded_network(network: ModelMixin, task: Task) -> ModelMixin:
    """The network of an earlier layout, with zeros for the channels that the task has gained since."""
    had, needs = (network.config.in_channels, network.config.out_channels), (task.in_channels, task.out_channels)
    if had == needs or not isinstance(network, UNet2DModel):
        return network
    if not task.gained_channels(*had):
        raise ValueError(f"this {type(task).__name__} model has a layout from before the first release: train it again")
    wider = UNet2DModel.from_config(network.config, in_channels=needs[0], out_channels=needs[1])
    wider.load_state_dict(upgraded_weights(network.state_dict(), wider.state_dict()))
    return torch.nn.Module.to(wider, network.dtype).eval()


def upgraded_weights(stored: Mapping[str, Tensor], fresh: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Stored weights in today's shapes. New channels come last and are zero; new modules start as they are built."""
    if unknown := stored.keys() - fresh.keys():
        raise ValueError(f"the stored weights are of another model: it has no {min(unknown)}")
    return {name: padded(stored[name], weight, name) if name in stored else weight for name, weight in fresh.items()}


def padded(stored: Tensor, like: Tensor, name: str) -> Tensor:
    """`stored` with zeros after it, up to the shape of `like`. Only a network's first and last layers may grow."""
    if stored.shape == like.shape:
        return stored
    gains = [new - old for old, new in zip(stored.shape, like.shape, strict=False)]
    if stored.ndim != like.ndim or min(gains) < 0 or not ("conv_in" in name or "conv_out" in name):
        raise ValueError(f"the stored {name} has shape {tuple(stored.shape)}, and the model's {tuple(like.shape)}")
    return functional.pad(stored, [side for gain in reversed(gains) for side in (0, gain)])
