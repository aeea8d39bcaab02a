"""Finds training and test examples: degraded and clean images, with masks where there are any."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unicodedata import normalize

from . import photo_files, volume_files
from .names import stem
from .tables import read_table

Example = dict[str, Any]
""""name", and a path or a file's bytes under "degraded", "clean" and "mask"; a "scene" groups near duplicates."""

ROLES = ("degraded", "clean", "mask")
_SUFFIXES = (*photo_files.SUFFIXES, *volume_files.SUFFIXES, ".dcm")
_LAYOUTS = (
    ROLES,
    ("train_A", "train_C", "train_B"),  # ISTD's.
    ("test_A", "test_C", "test_B"),
    ("shadow", "shadow_free", "shadow_mask"),  # SRD's.
)
_ROLE_ENDING = re.compile(r"_(no_shadow|free)$")


def list_images(folder: Path) -> list[Path]:
    """The image files below a folder, without hidden ones. An Analyze pair counts once."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder")
    found = (path for path in _visible(folder) if path.name.lower().endswith(_SUFFIXES))
    return [path for path in found if not path.name.lower().endswith((".img", ".img.gz"))]


def _visible(folder: Path) -> list[Path]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in files if not any(part.startswith(".") for part in path.relative_to(folder).parts))


def _images_and_series(folder: Path) -> list[Path]:
    """The same, but a subfolder of DICOM files is one image, and DICOM files need no suffix."""
    from .dicom.headers import looks_like_dicom

    images = list_images(folder)
    others = set(_visible(folder)).difference(path for path in images if path.suffix.lower() != ".dcm")
    slices = {path for path in others if looks_like_dicom(path)}
    series = {path if path.parent == folder else path.parent for path in slices}
    return sorted(series.union(images) - (slices - series))


def _by_name(folder: Path) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for path in _images_and_series(folder):
        name = _ROLE_ENDING.sub(
            "", path.relative_to(folder).with_name(path.name if path.is_dir() else stem(path)).as_posix()
        )
        if named.setdefault(name, path) != path:
            raise ValueError(f"{named[name]} and {path} have the same name, so they cannot be paired")
    return named


def _from_folders(root: Path, layout: Sequence[str]) -> list[Example]:
    files = {role: _by_name(root / name) for role, name in zip(ROLES, layout, strict=True) if (root / name).is_dir()}
    names = sorted(set().union(*files.values()))
    lacking = [f"{name} has no {role} image" for name in names for role in files if name not in files[role]]
    refuse(lacking)
    return [{"name": name, **{role: found[name] for role, found in files.items()}} for name in names]


def _from_dataset(dataset: Any, columns: Sequence[str]) -> list[Example]:
    from datasets import Image

    present = {role: column for role, column in zip(ROLES, columns, strict=True) if column in dataset.column_names}
    if "clean" not in present:
        raise ValueError(f"the data has no column {columns[1]!r}, only {', '.join(dataset.column_names)}")
    for column in present.values():  # Undecoded, since the datasets library reduces 16-bit colour to 8 bits.
        dataset = dataset.cast_column(column, Image(decode=False))
    examples = []
    for number, row in enumerate(dataset):
        cells = {role: row[column] for role, column in present.items() if row[column]}
        name = Path(next((cell["path"] for cell in cells.values() if cell["path"]), f"row {number}")).stem
        files = {role: cell["bytes"] or Path(cell["path"]) for role, cell in cells.items()}
        examples.append({"name": name, "scene": row.get("scene"), **files})
    refuse([f"{e['name']} has no {role} image" for e in examples for role in present.keys() - e.keys() - {"mask"}])
    return examples


def _from_metadata(file: Path, columns: Sequence[str]) -> list[Example]:
    """An imagefolder, whose metadata names each image's file."""
    keys = {role: f"{column}_file_name" for role, column in zip(ROLES, columns, strict=True)}
    if file.suffix.lower() == ".jsonl":
        rows = [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]
    elif file.suffix.lower() == ".parquet":
        from pyarrow import parquet

        rows = parquet.read_table(file).to_pylist()
    else:
        rows, keys = read_table(file, keys["clean"]), {role: key.lower() for role, key in keys.items()}
    present = {role: key for role, key in keys.items() if any(row.get(key) for row in rows)}
    if "clean" not in present:
        raise ValueError(f"the data has no column {columns[1]!r}: {file.name} needs file names under {keys['clean']}")
    examples, problems = [], []
    for number, row in enumerate(rows, 1):
        files = {role: _beside(file, str(row[key])) for role, key in present.items() if row.get(key)}
        problems += [f"row {number} has no {role} image" for role in present.keys() - files.keys() - {"mask"}]
        problems += [
            f"row {number} names {path.name}, which is missing" for path in files.values() if not path.exists()
        ]
        scene = None if row.get("scene") == "" else row.get("scene")
        examples.append({"name": stem(next(iter(files.values()), file)), "scene": scene, **files})
    refuse(problems)
    return examples


def _beside(table: Path, name: str) -> Path:
    """The file that a cell names. Windows writes backslashes, and macOS may store an accent apart from its letter."""
    spellings = [name, normalize("NFC", name), normalize("NFD", name)]
    paths = [table.parent / spelling.replace("\\", "/") for spelling in spellings]
    return next((path for path in paths if path.exists()), paths[0])


def find_examples(
    folder: Path | None, dataset_name: str | None = None, columns: Sequence[str] = ROLES, split: str = "train"
) -> list[Example]:
    """From a Hub dataset, an imagefolder with metadata, paired folders, or else a folder of clean images."""
    if dataset_name is not None:
        from datasets import load_dataset

        return _from_dataset(load_dataset(dataset_name, split=split), columns)
    if folder is None:
        return []
    folder = next((part for part in (folder / split, folder / split.title()) if part.is_dir()), folder)
    for file in sorted(folder.glob("*")):
        if file.name.lower() in ("metadata.jsonl", "metadata.csv", "metadata.parquet"):
            return _from_metadata(file, columns)
    for layout in (columns, *_LAYOUTS):
        if (folder / layout[0]).is_dir() and (folder / layout[1]).is_dir():
            return _from_folders(folder, layout)
    if not (paths := _images_and_series(folder)):
        raise ValueError(f"{folder} holds no images")
    return [{"name": path.relative_to(folder).as_posix(), "clean": path} for path in paths]


def check_same_size(degraded: Any, clean: Any) -> None:
    if degraded.shape != clean.shape:
        raise ValueError(f"the degraded image has shape {tuple(degraded.shape)} and the clean one {tuple(clean.shape)}")


def refuse(problems: Sequence[str]) -> None:
    """Raises one error that names every problem, if there are any."""
    if problems:
        raise ValueError(f"{len(problems)} unusable examples: {'; '.join(problems)}")
