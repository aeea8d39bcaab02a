"""What the pipelines share: loading, saving and the sampling loop."""

import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from diffusers import DiffusionPipeline, UNet2DModel
from torch import Tensor

from ..pretrained import locate
from ..scheduler import EDAScheduler, Generators
from ..tasks import TASKS

StepCallback = Callable[[Any, int, Tensor, dict[str, Tensor]], dict[str, Tensor] | None]

# Only these classes are ever built from a folder, so that a model cannot make us import or run other code.
_COMPONENTS: dict[str, dict[str, Any]] = {
    "unet": {"UNet2DModel": UNet2DModel},
    "scheduler": dict.fromkeys(["EDAScheduler", "DDPMScheduler", "DDIMScheduler"], EDAScheduler),
    "task": TASKS,
}
_BARE_CARD = """---
library_name: diffusers
tags:
- eda-diffusers
---

# EDA model

Its training data, scores and limits were not recorded.

```python
from eda_diffusers import {0}

pipe = {0}.from_pretrained(".")
```
"""


class EDAPipeline(DiffusionPipeline):
    unet: UNet2DModel
    scheduler: EDAScheduler
    component_names: ClassVar[tuple[str, ...]]

    model_name = "unnamed"
    """The shipped name, folder name or Hub id that the pipeline was loaded by."""
    card: str | None = None
    """The model card, which is loaded and saved as README.md."""

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: str | os.PathLike[str],
        *,
        torch_dtype: torch.dtype | None = None,
        dtype: torch.dtype | None = None,
        revision: str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        token: str | bool | None = None,
        local_files_only: bool = False,
        force_download: bool = False,
        use_safetensors: bool = True,
        **components: Any,
    ) -> Self:
        """Loads a shipped name, a folder or a Hub id. A component given by keyword replaces the saved one."""
        if unknown := components.keys() - set(cls.component_names):
            raise TypeError(f"from_pretrained got unknown arguments: {', '.join(sorted(unknown))}")
        if not use_safetensors:
            raise ValueError("only safetensors weights are loaded, since other formats can run code")
        folder, name = locate(
            pretrained_model_name_or_path,
            revision=revision,
            cache_dir=cache_dir,
            token=token,
            local_files_only=local_files_only,
            force_download=force_download,
        )
        index = cls.load_config(folder)
        for component in cls.component_names:
            if component in components:
                continue
            kind = _COMPONENTS[component].get(index.get(component, (None, None))[1])
            if kind is None:
                raise ValueError(f"{name} is not a model for {cls.__name__}: its {component} is {index.get(component)}")
            place = folder / component if (folder / component).is_dir() else folder  # Early Hub models are flat.
            weights = {"use_safetensors": True, "torch_dtype": dtype or torch_dtype or torch.float32}
            components[component] = kind.from_pretrained(place, **({} if kind is EDAScheduler else weights))
        pipeline = cls(**components)
        for part in pipeline.components.values():
            if isinstance(part, torch.nn.Module):
                part.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        pipeline.model_name = name
        if (folder / "README.md").is_file():
            pipeline.card = (folder / "README.md").read_text(encoding="utf-8")
        return pipeline

    def save_pretrained(self, save_directory: str | os.PathLike[str]) -> None:
        """Writes an ordinary diffusers folder, with safetensors weights and the card."""
        folder = Path(save_directory)
        for name, component in self.components.items():
            component.register_to_config(_name_or_path="")  # diffusers would save the local path that it came from.
            component.save_pretrained(folder / name)
        self.save_config(folder)
        if self.card is not None:
            (folder / "README.md").write_text(self.card, encoding="utf-8")

    def push_to_hub(
        self,
        repo_id: str,
        commit_message: str = "Upload pipeline",
        private: bool = True,
        token: str | None = None,
        create_pr: bool = False,
    ) -> str:
        """Uploads the pipeline and its card from a scratch copy, and returns the repository's address."""
        from huggingface_hub import HfApi

        api = HfApi(token=token)
        repository = api.create_repo(repo_id, private=private is not False, exist_ok=True)
        name = type(self).__name__
        card = self.card or _BARE_CARD.format(name)
        card = re.sub(r'from_pretrained\("[^"]*"\)', f'from_pretrained("{repository.repo_id}")', card)
        with tempfile.TemporaryDirectory() as folder:
            self.save_pretrained(folder)
            Path(folder, "README.md").write_text(card, encoding="utf-8")
            api.upload_folder(
                repo_id=repository.repo_id, folder_path=folder, commit_message=commit_message, create_pr=create_pr
            )
        return str(repository)

    def sample(
        self,
        network: Callable[[Tensor, Tensor], Tensor],
        x: Tensor,
        generator: Generators,
        callback: StepCallback | None,
        bar: Any,
    ) -> Tensor:
        """Takes x down the scheduler's timesteps. `network` is F(c_in·u, t), and `bar` counts images × steps."""
        for index, t in enumerate(self.scheduler.timesteps):
            output = network(self.scheduler.scale_model_input(x, t), t)
            x = self.scheduler.step(output, t, x, generator, return_dict=False)[0]
            if callback is not None:
                x = (callback(self, index, t, {"latents": x}) or {}).get("latents", x)
            bar.update(len(x))
        return x
