"""The command line's flags."""

import argparse
import sys
from pathlib import Path
from typing import Any

from .. import __version__
from ..builtin import SUMMARY, task_options
from ..lookup import subclasses
from ..options import Option
from ..pretrained import shipped_models

SIDE_OUTPUTS = {
    "degradation": ("--save-degradation", "what was removed"),
    "mask": ("--save-mask", "the mask of what was found"),
    "uncertainty": ("--save-uncertainty", "how much an ensemble's runs disagree"),
    "preview": ("--preview", "a before and after picture"),
}


def known_options() -> list[Option]:
    """Those of the built-in tasks, and of any that a script imported before it called `main`."""
    contract = sys.modules.get("eda_diffusers.task")
    imported = [option for kind in (subclasses(contract.Task) if contract else ()) for option in kind.options]  # type: ignore[attr-defined]
    return list({option.name: option for option in (*imported, *task_options())}.values())


def _model_flags() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False)
    add = parser.add_argument
    add("--model", required=True, help=f"{', '.join(shipped_models(restoring=True))}, a saved folder, or a Hub id")
    add("--steps", type=int, help="sampling steps (default: the model's own)")
    add("--ensemble-size", type=int, metavar="N", help="average N runs (default: 1, or 4 for --save-uncertainty)")
    add("--device", help="such as cpu or cuda:1 (default: a CUDA GPU if there is one)")
    add(
        "--dtype",
        choices=("float32", "bfloat16", "float16"),
        default="float32",
        help="of the network (default: float32)",
    )
    add("--compile", action="store_true", help="run the network through torch.compile")
    add("--overwrite", action="store_true", help="replace outputs that exist")
    group = parser.add_argument_group("options of one task")
    for option in known_options():
        how: dict[str, Any] = {
            "type": option.parse,
            "metavar": option.metavar or option.name.upper(),
            "action": "append" if option.repeats else "store",
        }
        how = {"action": argparse.BooleanOptionalAction} if option.parse is bool else how
        group.add_argument(option.switch, dest=f"option_{option.name}", help=option.help.replace("%", "%%"), **how)
    return parser


def make_parser() -> argparse.ArgumentParser:
    parser, model = argparse.ArgumentParser(prog="eda-diffusers", description=SUMMARY), _model_flags()
    parser.add_argument("--version", action="version", version=f"eda-diffusers {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    add = commands.add_parser("restore", parents=[model], help="restore files or folders").add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="files, or folders to search")
    add("-o", "--output", required=True, help="a file for one input file, otherwise a folder")
    add("--mask", type=Path, help="one mask for every input, or a folder of masks named as the inputs are")
    add("--force", action="store_true", help="restore what is named, even if it is not known to suit the model")
    add("--skip-existing", action="store_true", help="pass over inputs whose outputs exist")
    add("--report", type=Path, metavar="FILE", help="write what was done with each input, as JSON")
    for name, (flag, what) in SIDE_OUTPUTS.items():
        text = f"also write {what}, by default beside OUTPUT"
        add(flag, dest=f"save_{name}", nargs="?", const=True, type=Path, metavar="PATH", help=text)

    add = commands.add_parser("demo", help="restore generated examples, and write pictures with scores").add_argument
    add("-o", "--output", type=Path, default=Path("eda-demo"), help="folder for the pictures (default: eda-demo)")
    add("--overwrite", action="store_true", help="replace pictures that exist")

    add = commands.add_parser("evaluate", parents=[model], help="score a model on pairs").add_argument
    add("--data", required=True, type=Path, help="degraded/ and clean/ folders, or an imagefolder with metadata")
    add("-o", "--output", type=Path, default=Path("eda-scores"), help="folder for the report (default: eda-scores)")
    add("--use-masks", action="store_true", help="give the data's masks to the model, not only to the scores")

    add = commands.add_parser("app", help="restore files in a browser, on this machine").add_argument
    add("--model", nargs="+", default=shipped_models(restoring=True), help="those to offer (default: the shipped ones)")
    add("--port", type=int, help="on 127.0.0.1 (default: the first free one from 7860)")
    add("--no-browser", action="store_true", help="only print the address")
    return parser
