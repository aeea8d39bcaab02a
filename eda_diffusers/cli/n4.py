"""`eda-n4`: the `mri-bias` model behind the command line of ANTs' N4BiasFieldCorrection."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from .. import __version__
from .process import guarded, quick_imports

_OPTIMISER_FLAGS = (("-s", "--shrink-factor"), ("-c", "--convergence"), ("-t", "--histogram-sharpening"))


def _joined(argv: Sequence[str]) -> list[str]:
    """A bracketed list that the shell split at its spaces becomes one argument again."""
    words: list[str] = []
    for word in argv:
        if words and words[-1].startswith("[") and words[-1].count("[") > words[-1].count("]"):
            words[-1] += f" {word}"
        else:
            words.append(word)
    return words


def _items(text: str) -> list[str]:
    """The items of [a, b], or a bare value."""
    text = text.strip()
    if text.startswith("[") != text.endswith("]"):
        raise argparse.ArgumentTypeError(f"the brackets of {text} do not match")
    items = [item.strip() for item in text[1:-1].split(",")] if text.startswith("[") else [text]
    if not items[0]:
        raise argparse.ArgumentTypeError("the list is empty")
    return [item for item in items if item]


def _paths(text: str) -> list[Path]:
    return [Path(item) for item in _items(text)]


def _mesh(text: str) -> list[float]:
    """One spline distance in mm, or the number of elements along each axis."""
    numbers = [float(number) for number in _items(text)[0].split("x")]
    if not all(number > 0 for number in numbers):
        raise argparse.ArgumentTypeError("the mesh must be above zero")
    return numbers


def _switch(text: str) -> bool:
    return bool(int(text))


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="eda-n4", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("-d", "--image-dimensionality", type=int, choices=(2, 3, 4), help="checked against the image")
    add("-i", "--input-image", type=Path, required=True)
    add("-o", "--output", type=_paths, required=True, metavar="OUT|[OUT,FIELD]", help="replaced if it exists")
    add("-x", "--mask-image", type=Path, help="the voxels to fit and to correct; the rest keep their values")
    add("-w", "--weight-image", type=Path, help="how far to trust each voxel in the fit")
    rescale = "give the mask's voxels the range that they had (default: 1)"
    add("-r", "--rescale-intensities", type=_switch, nargs="?", const=True, default=True, metavar="0|1", help=rescale)
    add("-b", "--bspline-fitting", type=_mesh, metavar="[MM|NxNxN,ORDER]", help="a coarser mesh gives a stiffer field")
    for names in _OPTIMISER_FLAGS:
        add(*names, type=_items, metavar="ANY", help="tunes N4's own optimiser, and has no effect")
    add("-v", "--verbose", type=_switch, nargs="?", const=True, default=False, metavar="0|1")
    add("--model", default="mri-bias", help="a fine-tuned model's folder or Hub id")
    add("--force", action="store_true", help="correct an image that is not known to be plain MRI")
    add("--version", action="version", version=f"eda-n4 {__version__}")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command on `argv`, or on the command line's arguments, and returns its exit status."""
    args = make_parser().parse_args(_joined(sys.argv[1:] if argv is None else argv))
    with quick_imports() if argv is None else nullcontext():
        from .n4_run import correct
    return guarded("eda-n4", lambda: correct(args))
