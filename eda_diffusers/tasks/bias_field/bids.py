"""BIDS files that are parts of one measurement. Maps are made of their ratios, which separate fields would corrupt."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

from ...io.names import entities

_LINKING = {"echo", "flip", "inv", "mt", "part"}
"""The entities by which the files of one collection differ."""
_PERFUSION = ("asl", "m0scan")
_ROLE_IN_ACQUISITION = ("MPM", "MTS")
"""Their `acq` label may name a file's role, such as MTw, and not another acquisition."""


def _collection(path: Path) -> Hashable:
    parts = entities(path)
    if "sub" not in parts:
        return path
    ignored = _LINKING | ({"acq"} if parts["suffix"] in _ROLE_IN_ACQUISITION else set())
    if parts["suffix"] in _PERFUSION:
        parts["suffix"] = _PERFUSION[0]
    elif parts["suffix"] in ("magnitude1", "magnitude2"):
        parts["suffix"] = "magnitude"
    elif not _LINKING & parts.keys():
        return path
    return path.parent, frozenset((key, value) for key, value in parts.items() if key not in ignored)


def collections(paths: Sequence[Path]) -> list[list[Path]]:
    """The paths, grouped by the field that they share."""
    groups = defaultdict(list)
    for path in paths:
        groups[_collection(path)].append(path)
    return list(groups.values())
