"""Finds a class that a saved model names, among those that are already imported. Nothing is imported for it."""

from collections.abc import Iterator
from typing import Any

_LIBRARIES = ("diffusers", "eda_diffusers")


def subclasses(base: type[Any]) -> Iterator[type]:
    """`base` and all that derive from it."""
    yield base
    for child in base.__subclasses__():
        yield from subclasses(child)


def find_class(base: type, module: str, name: str) -> Any:
    """The imported subclass of `base` with this name.

    The module only breaks ties, since a class that was saved from a script, as `__main__`'s, is later imported under
    the script's name. A user's class is never taken for a library's of the same name, nor the reverse.
    """
    named = [kind for kind in subclasses(base) if kind.__name__ == name]
    named = [kind for kind in named if _library(kind.__module__) == _library(module)]
    named = [kind for kind in named if kind.__module__ == module] or named
    if not named:
        raise ValueError(f"the model needs the {base.__name__} {name} from {module}: import that class before loading")
    if len(homes := sorted({kind.__module__ for kind in named})) > 1:
        raise ValueError(f"the model needs {name} from {module}, and each of {', '.join(homes)} has such a class")
    return named[-1]  # A notebook may have defined it several times.


def _library(module: str) -> str | None:
    package = module.partition(".")[0]
    return package if package in _LIBRARIES else None
