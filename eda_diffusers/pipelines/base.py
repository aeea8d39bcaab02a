"""What the pipelines share: loading, saving and the sampling loop."""

import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from diffusers import DiffusionPipeline, ModelMixin
from torch import Tensor

from ..networks import lay_out
from ..pretrained import locate
from ..scheduler import EDAScheduler, Generators, Level
from . import stored
from .cards import Card, bare_card, fingerprint

StepCallback = Callable[[Any, int, Tensor, dict[str, Tensor]], dict[str, Tensor] | None]

_STEPS = "default_num_inference_steps"


class EDAPipeline(DiffusionPipeline):
    unet: ModelMixin
    scheduler: EDAScheduler
    component_names: ClassVar[tuple[str, ...]]
    model_cpu_offload_seq = "unet"
    _exclude_from_cpu_offload: ClassVar[list[str]] = ["task"]

    model_name = "unnamed"
    """The shipped name, folder name or Hub id that the pipeline was loaded by."""
    _card: Card | None = None

    @property
    def card(self) -> str | None:
        """The model card, saved as README.md. It loses its scores once the weights are not those that earned them."""
        if self._card is None:
            return None
        if self._card.describes(fingerprint(self.components.values())):
            return self._card.text
        return bare_card(type(self).__name__, self._card.text)

    @card.setter
    def card(self, text: str | None) -> None:
        self._card = None if text is None else Card(text, fingerprint(self.components.values()))

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: str | os.PathLike[str],
        *,
        torch_dtype: torch.dtype | None = None,
        dtype: torch.dtype | None = None,
        variant: str | None = None,
        low_cpu_mem_usage: bool = True,
        use_safetensors: bool = True,
        revision: str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        token: str | bool | None = None,
        local_files_only: bool = False,
        force_download: bool = False,
        **components: Any,
    ) -> Self:
        """Loads a model. Classes of your own must have been imported; a model cannot import or run code.

        Args:
            pretrained_model_name_or_path: A shipped name, a folder or a Hub id.
            torch_dtype: The networks' precision, float32 by default. `dtype` is another name for it.
            variant: Loads the weights that were saved under this variant, such as "fp16".
            low_cpu_mem_usage: As in diffusers.
            use_safetensors: If false, `.bin` weights are read too, as tensors only.
            revision: With `cache_dir`, `token`, `local_files_only` and `force_download`, as for `snapshot_download`.
            components: A `unet`, `scheduler` or `task` to use in the place of the saved one.

        Returns:
            The pipeline, on the CPU.

        Example:
            >>> from eda_diffusers import EDAGenerationPipeline
            >>> pipe = EDAGenerationPipeline.from_pretrained("digits", torch_dtype=torch.bfloat16)
        """
        if unknown := components.keys() - {*cls.component_names, _STEPS}:
            raise TypeError(f"from_pretrained got unknown arguments: {', '.join(sorted(unknown))}")
        folder, name = locate(
            pretrained_model_name_or_path,
            pickles=not use_safetensors,
            revision=revision,
            cache_dir=cache_dir,
            token=token,
            local_files_only=local_files_only,
            force_download=force_download,
        )
        index, precision = cls.load_config(folder), dtype or torch_dtype or torch.float32
        if missing := [part for part in cls.component_names if part not in index and part not in components]:
            raise ValueError(f"{name} is not a model for {cls.__name__}: it has no {missing[0]}")

        def saved(part: str) -> tuple[Path, str, str]:
            place = folder / part if (folder / part).is_dir() else folder  # Early Hub models are flat.
            module, class_name = index[part]
            return place, module, class_name

        parts = {key: index[key] for key in index.keys() & {_STEPS}} | components
        if "scheduler" not in parts:
            parts["scheduler"] = stored.load_scheduler(*saved("scheduler"))
        if "task" in cls.component_names and "task" not in parts:
            parts["task"] = torch.nn.Module.to(stored.load_task(*saved("task"), variant, use_safetensors), precision)
        if "unet" not in parts:
            files: dict[str, Any] = {"variant": variant, "use_safetensors": use_safetensors or None}
            network = stored.load_network(
                *saved("unet"), torch_dtype=precision, low_cpu_mem_usage=low_cpu_mem_usage, **files
            )
            if "task" in parts and "task" in index and stored.stored_layout(folder / "task") < parts["task"].layout:
                network = stored.upgraded_network(network, parts["task"])
            lay_out(network)
            parts["unet"] = network

        pipeline = cls(**parts)
        pipeline.model_name = name
        if (folder / "README.md").is_file():
            replaced = bool(fingerprint(components.values()))
            weights = None if replaced else fingerprint(pipeline.components.values())
            pipeline._card = Card((folder / "README.md").read_text(encoding="utf-8"), weights)
        return pipeline

    @classmethod
    def from_pipe(cls, pipeline: DiffusionPipeline, **components: Any) -> Self:
        """A pipeline that shares another's components, without copying them.

        Args:
            pipeline: One of ours, or one such as `DDPMPipeline` whose scheduler's config we can read.
            components: Any to use in the place of the other's, and `torch_dtype` to convert them all.
        """
        precision = components.pop("torch_dtype", None) or components.pop("dtype", None)
        parts = {name: part for name, part in pipeline.components.items() if name in cls.component_names}
        parts |= {key: pipeline.config[key] for key in pipeline.config.keys() & {_STEPS}} | components
        if not isinstance(parts["scheduler"], EDAScheduler):
            parts["scheduler"] = EDAScheduler.from_config(parts["scheduler"].config)
        shared = cls(**parts)
        if isinstance(pipeline, EDAPipeline):
            shared.model_name, shared._card = pipeline.model_name, pipeline._card
        return shared.to(dtype=precision) if precision else shared  # type: ignore[no-any-return]

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], safe_serialization: bool = True, variant: str | None = None
    ) -> None:
        """Writes an ordinary diffusers folder, with the card.

        Args:
            save_directory: It is made if need be.
            safe_serialization: If false, weights are `.bin` files, which load only with `use_safetensors=False`.
            variant: A name for these weights, such as "fp16", so that several can share the folder.
        """
        folder = Path(save_directory)
        for name, component in self.components.items():
            component.register_to_config(_name_or_path="")  # diffusers would save the local path that it came from.
            files = {"safe_serialization": safe_serialization, "variant": variant}
            component.save_pretrained(folder / name, **(files if isinstance(component, ModelMixin) else {}))
        self.save_config(folder)
        if (card := self.card) is not None:
            (folder / "README.md").write_text(card, encoding="utf-8")

    def push_to_hub(
        self,
        repo_id: str,
        commit_message: str = "Upload pipeline",
        private: bool = True,
        token: str | None = None,
        create_pr: bool = False,
        safe_serialization: bool = True,
        variant: str | None = None,
    ) -> str:
        """Uploads the weights, the configs and the card, and nothing else.

        Args:
            repo_id: Such as "you/model".
            commit_message: With `token` and `create_pr`, as for `upload_folder`.
            private: For a new repository.
            safe_serialization: With `variant`, as for `save_pretrained`.

        Returns:
            The repository's address.
        """
        from huggingface_hub import HfApi

        api = HfApi(token=token)
        repository = api.create_repo(repo_id, private=private is not False, exist_ok=True)
        card = self.card or bare_card(type(self).__name__, None)
        card = re.sub(r'from_pretrained\("[^"]*"\)', f'from_pretrained("{repository.repo_id}")', card)
        with tempfile.TemporaryDirectory() as folder:
            self.save_pretrained(folder, safe_serialization, variant)
            Path(folder, "README.md").write_text(card, encoding="utf-8")
            api.upload_folder(
                repo_id=repository.repo_id, folder_path=folder, commit_message=commit_message, create_pr=create_pr
            )
        return str(repository)

    def sample(
        self,
        network: Callable[[Tensor, Level], Tensor],
        x: Tensor,
        generator: Generators,
        callback: StepCallback | None,
        bar: Any,
    ) -> Tensor:
        """Takes x down the scheduler's timesteps. `network` is F(c_in·u; level), and `bar` counts images × steps."""
        scheduler, times = self.scheduler, self.scheduler.timesteps
        # All levels go to the device first, so that no step copies from the host.
        levels = [scheduler.level(t, x, len(times) - 1 - index) for index, t in enumerate(times)]
        for index, (t, level) in enumerate(zip(times, levels, strict=True)):
            output = network(scheduler.scale_model_input(x, t), level)
            x = scheduler.step(output, t, x, generator, return_dict=False)[0]
            if callback is not None:
                x = (callback(self, index, t, {"latents": x}) or {}).get("latents", x)
            bar.update(len(x))
        return x
