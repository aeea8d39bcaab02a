"""Outputs that appear whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yields a path of the same name in a scratch folder, and moves the file or folder written there into place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        yield Path(scratch) / path.name
        _move(Path(scratch) / path.name, path)


def _move(source: Path, target: Path) -> None:
    """A folder that already exists keeps whatever else it holds."""
    if source.is_dir() and target.is_dir():
        for child in source.iterdir():
            _move(child, target / child.name)
    else:
        source.replace(target)
