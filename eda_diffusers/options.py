"""A task's own options. This module is light, so that `--help` can list them without importing PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Option:
    """An argument of the pipeline's call, which the command line and the app offer too.

    Args:
        name: The keyword.
        help: One line on what it does.
        default: Its value when it is not given.
        parse: Reads one value from the command line. `bool` makes it a switch, and `Path` a file that is an input.
        limits: The lowest and highest value of a number. The app shows a slider for it.
        flag: The command line's name for it, if that is not the keyword with hyphens.
        metavar: What `--help` calls its value.
        repeats: Whether it is a list, whose flag is given once for each item.
        per_image: Whether a list gives one value for each image, as it does for `mask`.

    Example:
        >>> strength = Option("strength", "how much to remove", default=1.0, limits=(0, 1))
    """

    name: str
    help: str
    default: Any = None
    parse: Callable[[str], Any] = float
    limits: tuple[float, float] | None = None
    flag: str | None = None
    metavar: str | None = None
    repeats: bool = False
    per_image: bool = False

    @property
    def switch(self) -> str:
        return self.flag or "--" + self.name.replace("_", "-")

    def checked(self, value: Any) -> Any:
        """The value, or the default for None."""
        if value is None:
            return self.default
        if self.limits and not self.limits[0] <= value <= self.limits[1]:
            raise ValueError(f"{self.name} must lie between {self.limits[0]:g} and {self.limits[1]:g}, not {value}")
        return value
