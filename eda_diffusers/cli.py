"""The `eda-diffusers` command. Nothing heavy is imported until a subcommand runs."""

import argparse
import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from . import __version__
from .pretrained import shipped_models


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="eda-diffusers", description="Remove MRI bias fields, CT metal artifacts and shadows by diffusion."
    )
    parser.add_argument("--version", action="version", version=f"eda-diffusers {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    model = argparse.ArgumentParser(add_help=False)
    names = ", ".join(name for name in shipped_models() if name != "digits")
    model.add_argument("--model", required=True, help=f"{names}, a saved folder, or a Hub id")
    model.add_argument("--steps", type=int, default=5, help="sampling steps (default: 5)")
    model.add_argument("--device", help="such as cpu or cuda:1 (default: a CUDA GPU if there is one)")
    types = ("float32", "bfloat16", "float16")
    model.add_argument("--dtype", choices=types, default="float32", help="of the network (default: float32)")
    model.add_argument("--compile", action="store_true", help="run the network through torch.compile")
    model.add_argument("--threshold", type=float, metavar="HU", help="CT only: the level that metal reaches")
    model.add_argument("--overwrite", action="store_true", help="replace outputs that exist")

    add = commands.add_parser("restore", parents=[model], help="restore files or folders").add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="files, or folders to search")
    add("-o", "--output", required=True, help="a file for one input file, otherwise a folder")
    add("--mask", type=Path, help="one mask for every input, or a folder of masks named as the inputs are")
    add("--skip-existing", action="store_true", help="pass over inputs whose outputs exist")
    for flag, what in (("--save-degradation", "what was removed"), ("--preview", "a before and after picture")):
        add(flag, nargs="?", const=True, type=Path, metavar="PATH", help=f"also write {what}, by default beside OUTPUT")

    add = commands.add_parser("demo", help="restore generated examples, and write pictures with scores").add_argument
    add("-o", "--output", type=Path, default=Path("eda-demo"), help="folder for the pictures (default: eda-demo)")
    add("--overwrite", action="store_true", help="replace pictures that exist")

    add = commands.add_parser("evaluate", parents=[model], help="score a model on pairs").add_argument
    add("--data", required=True, type=Path, help="degraded/ and clean/ folders, or an imagefolder with metadata")
    add("-o", "--output", type=Path, default=Path("eda-scores"), help="folder for the report (default: eda-scores)")
    add("--use-masks", action="store_true", help="give the data's masks to the model, not only to the scores")
    return parser


def describe(error: BaseException) -> str:
    """An error as one line."""
    text = f"{error.strerror}: {error.filename}" if isinstance(error, OSError) and error.filename else str(error)
    return " ".join(text.split()) or type(error).__name__


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        return int(import_module(f".commands.{args.command}", __package__).run(args))
    except (OSError, ValueError) as error:
        print(f"eda-diffusers: {describe(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("eda-diffusers: interrupted", file=sys.stderr)
        return 130


def run() -> int:
    """`main` in a process of its own, which can therefore cut the time that imports take by about half."""
    # diffusers imports these wherever they are installed, and no model here uses them.
    for name in ("transformers", "peft"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    gc.disable()  # The collector would walk the modules' objects again and again, and they are never freed.
    import_module(f".commands.{_parser().parse_args().command}", __package__)
    gc.freeze()
    gc.enable()
    return main()
