"""How a command starts and ends."""

import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module

_UNUSED = ("transformers", "peft", "triton")
"""diffusers and torch import these wherever they are installed, which takes seconds, and no command needs them to.

Triton would also report its objects as leaked at exit, since they are kept from the collector.
"""


def describe(error: BaseException) -> str:
    """An error as one line."""
    text = f"{error.strerror}: {error.filename}" if isinstance(error, OSError) and error.filename else str(error)
    return " ".join(text.split()) or type(error).__name__


def guarded(program: str, command: Callable[[], int]) -> int:
    """Runs a command. Bad input ends it with one line, and no traceback."""
    try:
        return command()
    except (OSError, ValueError) as error:
        print(f"{program}: {describe(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{program}: interrupted", file=sys.stderr)
        return 130


@contextmanager
def _hidden(*names: str) -> Iterator[None]:
    """Meanwhile these libraries seem not to be installed, unless they are imported already."""
    hidden = [name for name in names if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


@contextmanager
def quick_imports() -> Iterator[None]:
    """Hides some libraries while diffusers looks for them. Afterwards anything that needs them can import them."""
    # torch reads this as it loads. Without huge pages, faulting tensors in takes a fifth of a large image's time.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    gc.disable()  # The collector would walk the modules' objects again and again, and they are never freed.
    try:
        with _hidden(*_UNUSED):
            with _hidden("scipy"):  # Or diffusers imports the slow scipy.stats, for its own schedulers.
                import_module("diffusers")
            yield
    finally:
        gc.freeze()
        gc.enable()
