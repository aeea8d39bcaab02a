"""The `eda-diffusers` command. Nothing heavy is imported until a subcommand runs."""

import sys
from collections.abc import Sequence
from importlib import import_module

from .parser import make_parser
from .process import guarded, quick_imports


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command on `argv`, or on the command line's arguments, and returns its exit status."""
    args = make_parser().parse_args(argv)
    return guarded("eda-diffusers", lambda: import_module(f".{args.command}", __package__).run(args))


def run() -> int:
    """`main` in a process of its own, which can therefore cut the time that imports take."""
    args = make_parser().parse_args(sys.argv[1:])
    with quick_imports():
        command = import_module(f".{args.command}", __package__)
    return guarded("eda-diffusers", lambda: command.run(args))
