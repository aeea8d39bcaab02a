"""The table of built-in tasks. Each is imported only when a model needs it."""

from importlib import import_module

from .options import Option

TASK_FOLDERS = {
    "BiasFieldTask": "bias_field",
    "MetalTask": "metal",
    "ShadowTask": "shadow",
    "PatchTask": "general",
    "PatternTask": "general",
    "ScanTask": "general",
}
DEMO_MODELS = ("mri-bias", "ct-metal", "shadow")
"""The shipped restoration models that need no download."""
SUMMARY = "Remove MRI bias fields, CT metal artifacts and shadows by diffusion."


def import_task(name: str) -> None:
    """Imports the built-in task of this class name, if there is one."""
    if name in TASK_FOLDERS:
        getattr(import_module(f".tasks.{TASK_FOLDERS[name]}", __package__), name)


def task_options() -> list[Option]:
    """The options of all built-in tasks."""
    folders = dict.fromkeys(TASK_FOLDERS.values())
    packages = [import_module(f".tasks.{folder}", __package__) for folder in folders]
    return [option for package in packages for option in getattr(package, "OPTIONS", ())]
