"""One module a task: a user's image → model space → a user's image."""

from .base import Task
from .bias_field import BiasFieldTask
from .general import PatchTask, PatternTask
from .metal import MetalTask
from .metal_first import FirstMetalTask
from .shadow import ShadowTask

TASKS: dict[str, type[Task]] = {
    task.__name__: task for task in (BiasFieldTask, MetalTask, FirstMetalTask, ShadowTask, PatchTask, PatternTask)
}
