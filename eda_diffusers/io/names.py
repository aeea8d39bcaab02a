"""What a file's name and its sidecars say: BIDS, dcm2niix's endings, and our own."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .facts import EARLIER_OUTPUT, Facts
from .image_types import unfit_type, unfit_units

SIDE_OUTPUTS = ("degradation", "uncertainty", "preview")
_SUFFIX = re.compile(r"(\.nii|\.hdr|\.img)?\.[a-z]\w*$", re.IGNORECASE)
SIDECARS = (".json", ".bval", ".bvec")

_WEIGHTED_RULES = {
    "anat": ("nonparametric", "megre", "mese", "multiflip", "multiinversion", "mp2rage", "vfamt"),
    "dwi": ("dwi", "sbref"),
    "fmap": ("pepolar", "pepolar_m0scan"),
    "perf": ("asl",),
}
"""The rules of the BIDS schema whose files are weighted magnitude images."""
_ALSO_WEIGHTED = ("bold", "magnitude", "magnitude1", "magnitude2")
"""These share their rules with maps."""
_ENDINGS = {
    "a mask or a label map": r".*mask|a?seg(mentation)?|labels?|aparc.*|atlas|roi",
    "a phase image": r"ph|pha|phase\d?|phmag",
    "a real or imaginary image": r"real|imag(inary)?",
    "a quantitative map": r".*map(hz)?|e?adc|fa|md|cb[fv]|mtr|qsm|tensor|zstat\d*|tstat\d*",
    EARLIER_OUTPUT: "|".join(SIDE_OUTPUTS),
}
_ADDED_BY_CONVERTERS = re.compile(r"([_-](e\d+|[ict]\d+|\d+|eq|tilt|crop|bin))+$")
"""Such as an echo's number, which may follow the word that tells what a file is."""


def stem(path: Path) -> str:
    """The name without its suffix, which may be a double one."""
    return _SUFFIX.sub("", path.name)


def entities(path: Path) -> dict[str, str]:
    """The key-value pairs of a BIDS name, and its last word as "suffix"."""
    *pairs, suffix = stem(path).split("_")
    return {key: value for key, dash, value in (pair.partition("-") for pair in pairs) if dash} | {"suffix": suffix}


@cache
def _bids_suffixes() -> dict[str, Facts]:
    """Each suffix that BIDS gives a NIfTI file."""
    from bidsschematools.schema import load_schema

    schema, known = load_schema(), {}
    for kind, rules in [*schema.rules.files.deriv.items(), *schema.rules.files.raw.items()]:
        for rule in rules.values():
            for suffix in rule.suffixes if ".nii" in rule.get("extensions", ()) else ():
                what = f"by its BIDS suffix no plain image ({schema.objects.suffixes[suffix].display_name})"
                known[suffix] = Facts("PT" if kind == "pet" else None, what)
    rules = schema.rules.files.raw
    weighted = [
        suffix for kind, names in _WEIGHTED_RULES.items() for name in names for suffix in rules[kind][name].suffixes
    ]
    return known | dict.fromkeys([*weighted, *_ALSO_WEIGHTED], Facts("MR"))


def unfit_picture_name(path: Path) -> str | None:
    """Photos are named more freely than scans, so only a few last words count."""
    _, separator, word = stem(path).lower().replace("-", "_").rpartition("_")
    if separator and word in SIDE_OUTPUTS:
        return EARLIER_OUTPUT
    return "a mask, by its name" if word == "mask" else None


def _facts_of_name(path: Path) -> Facts:
    parts = entities(path)
    if parts.get("part", "mag") != "mag":
        return Facts("MR", f"the {parts['part']} part of an image, by its name")
    if parts["suffix"] == "MTR" and "mt" in parts:  # One of the two images from which the ratio is made.
        return Facts("MR")
    if known := _bids_suffixes().get(parts["suffix"]):
        return Facts(known.modality if "sub" in parts else None, known.unfit)
    word = re.split(r"[_.\s-]", _ADDED_BY_CONVERTERS.sub("", stem(path).lower()))[-1]
    unfit = next((what for what, pattern in _ENDINGS.items() if re.fullmatch(pattern, word)), None)
    return Facts(None, unfit if unfit in (None, EARLIER_OUTPUT) else f"{unfit}, by its name")


def facts_beside(path: Path) -> Facts:
    """What the name and the sidecars of a scan's file say."""
    named, sidecar = _facts_of_name(path), _read_sidecar(path)
    kinds = sidecar.get("ImageType") or []
    kinds = kinds.split("\\") if isinstance(kinds, str) else kinds
    part = str(sidecar.get("ComplexImageComponent") or "MAGNITUDE")
    unfit = unfit_type(kinds, str(sidecar.get("SeriesDescription", ""))) or unfit_type(["", "", part])
    unfit = named.unfit or unfit or unfit_units(sidecar.get("Units"))
    b_file = next(iter(inherited(path, ".bval")), None)
    return Facts(sidecar.get("Modality") or named.modality, unfit, b_values=read_b_values(b_file) if b_file else None)


def read_b_values(path: Path) -> np.ndarray:
    try:
        return np.array(path.read_text("utf-8-sig").replace(",", " ").split(), float)
    except ValueError as error:
        raise ValueError(f"{path.name} is not a list of b-values") from error


def _read_sidecar(path: Path) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for file in inherited(path, ".json"):
        try:
            content = json.loads(file.read_bytes())
        except ValueError as error:
            raise ValueError(f"its sidecar {file.name} is not valid JSON ({error})") from error
        values = (content if isinstance(content, dict) else {}) | values
    return values


def bids_root(path: Path) -> Path | None:
    """The nearest folder at or above a path that describes a data set."""
    return next((one for one in (path, *path.parents) if (one / "dataset_description.json").is_file()), None)


def inherited(path: Path, suffix: str) -> list[Path]:
    """The sidecars that apply to a scan, nearest first: its own, then those that it inherits in a BIDS tree."""
    own, parts = path.with_name(stem(path) + suffix), entities(path)
    found = [own] if own.is_file() else []
    if "sub" in parts and (root := bids_root(path.absolute().parent)):
        for folder in (one for one in path.absolute().parents if one.is_relative_to(root)):
            candidates = sorted(folder.glob(f"*{suffix}"))
            found += [one for one in candidates if one.name != own.name and entities(one).items() <= parts.items()]
    return found


def sidecars(path: Path) -> list[Path]:
    """The files of the same name that describe a scan, and so follow it."""
    names = [stem(path) + suffix for suffix in SIDECARS]
    if stem(path).endswith("_asl"):
        names.append(f"{stem(path)}context.tsv")
    return [path.with_name(name) for name in names if path.with_name(name).is_file()]
