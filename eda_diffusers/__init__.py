"""EDA, diffusion with arbitrary noise, for Hugging Face diffusers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .pipelines.generation import EDAGenerationPipeline as EDAGenerationPipeline
    from .pipelines.restoration import EDARestorationPipeline as EDARestorationPipeline
    from .scheduler import EDAScheduler as EDAScheduler

__version__ = "0.1.0"

# Importing diffusers takes seconds, which `eda-diffusers --help` must not pay.
_MODULES = {
    "EDAScheduler": ".scheduler",
    "EDARestorationPipeline": ".pipelines.restoration",
    "EDAGenerationPipeline": ".pipelines.generation",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
