"""Outputs that appear whole or not at all, and that two runs cannot both write."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

_SCRATCH = ".partial-"
_LOCK_SECONDS = 30
"""A lock is held only while files are renamed, so one that lasts this long was left by a kill."""

Writer = Callable[[Path], object]


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=_SCRATCH) as scratch:
        yield Path(scratch)


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yields a path of the same name in a scratch folder, and moves the file or new folder there into place."""
    with _scratch(path.parent) as scratch:
        yield scratch / path.name
        (scratch / path.name).replace(path)


def files_below(folder: Path) -> list[Path]:
    """Without scratch folders and locks."""
    found = (path for path in folder.rglob("*") if not path.is_dir())
    return sorted(path for path in found if _SCRATCH not in str(path.relative_to(folder)))


def _stamp(path: Path) -> list[tuple[Path, int, int]]:
    """Changes whenever the file, or a file in the folder, does."""
    files = files_below(path) if path.is_dir() else [path] * path.exists()
    return [(file, file.lstat().st_ino, file.lstat().st_mtime_ns) for file in files]


class Claim:
    """The outputs of one input. They are written only if nobody else has written there since the claim was made.

    Args:
        paths: The files, and at most one folder. The first is the main one.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self.stamps = {path: _stamp(path.resolve()) for path in paths}
        self.replaced: set[Path] = set()

    def make_way(self, files: Sequence[Path]) -> None:
        """Names the files in the folder that go when its new ones come."""
        self.replaced = {path.parent.resolve() / path.name for path in files}

    def write(self, writers: dict[Path, Writer]) -> None:
        """Nothing moves into place until everything is written, and the main output moves last."""
        from filelock import SoftFileLock

        with ExitStack() as stack:
            staged = {}
            for path, write in writers.items():
                target = path.resolve()
                scratch = stack.enter_context(_scratch(target if self._keeps_folder(target) else target.parent))
                staged[target] = scratch / "new" / path.name
                staged[target].parent.mkdir()
                _write(write, staged[target], path)
            main, first = next(iter(staged.items()))
            stack.enter_context(SoftFileLock(first.parents[2] / f"{_SCRATCH}{main.name}.lock", timeout=_LOCK_SECONDS))
            for path, stamp in self.stamps.items():
                if _stamp(path.resolve()) != stamp:
                    raise FileExistsError(f"another run wrote {path} in the meantime")
            _move_all([move for target in reversed(staged) for move in self._moves(staged[target], target)])

    def _keeps_folder(self, target: Path) -> bool:
        """Whether a folder must stay where it is, so that files move into it one by one."""
        if any(target in path.resolve().parents for path in self.stamps):  # Another output lies in it.
            return True
        if not target.is_dir():
            return False
        in_use = target.is_mount() or Path.cwd().is_relative_to(target) or not os.access(target.parent, os.W_OK)
        return in_use or not self.replaced.issuperset(files_below(target))

    def _moves(self, new: Path, target: Path) -> list[tuple[Path, Path]]:
        old = new.parents[1] / "old"
        if not new.is_dir():  # An Analyze header brings its data file.
            companions = [file for file in new.parent.iterdir() if file != new]
            return [*((file, target.with_name(file.name)) for file in companions), (new, target)]
        if new.is_relative_to(target):
            away = [(file, old / file.relative_to(target)) for file in sorted(self.replaced)]
            return away + [(file, target / file.relative_to(new)) for file in files_below(new)]
        if not target.exists():
            return [(new, target)]
        shutil.copymode(target, new)
        return [(target, old), (new, target)]


def _write(write: Writer, scratch: Path, path: Path) -> None:
    try:
        write(scratch)
    except OSError as error:
        while isinstance(error.__cause__, OSError):  # pydicom wraps it, with a traceback in the message.
            error = error.__cause__
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """If one move fails, or is interrupted, the earlier ones are undone."""
    with ExitStack() as undo:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            replaces = target.exists()
            source.replace(target)
            if not replaces:
                undo.callback(target.replace, source)
        undo.pop_all()
