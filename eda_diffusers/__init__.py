"""EDA, diffusion with arbitrary noise, for Hugging Face diffusers."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from .bases import Basis as Basis
    from .options import Option as Option
    from .pipelines.generation import EDAGenerationPipeline as EDAGenerationPipeline
    from .pipelines.restoration import EDARestorationPipeline as EDARestorationPipeline
    from .scheduler import EDAScheduler as EDAScheduler
    from .task import Task as Task
    from .training.loop import train as train
    from .training.recipe import Recipe as Recipe

__version__ = "0.2.0"

# Importing diffusers takes seconds, which `eda-diffusers --help` must not pay.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submodules=["baselines", "bases", "metrics"],
    submod_attrs={
        "bases": ["Basis"],
        "options": ["Option"],
        "pipelines.generation": ["EDAGenerationPipeline"],
        "pipelines.restoration": ["EDARestorationPipeline"],
        "scheduler": ["EDAScheduler"],
        "task": ["Task"],
        "training.loop": ["train"],
        "training.recipe": ["Recipe"],
    },
)
