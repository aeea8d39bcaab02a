"""How a command starts and ends."""

import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_UNUSED_BY_DIFFUSERS = ("transformers", "peft")
"""diffusers imports these wherever they are installed, which takes seconds, and no pipeline here needs it to."""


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
def quick_imports() -> Iterator[None]:
    """Hides some libraries while diffusers looks for them. Afterwards anything that needs them can import them."""
    # torch reads this as it loads. Without huge pages, faulting tensors in takes a fifth of a large image's time.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    hidden = [name for name in _UNUSED_BY_DIFFUSERS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()  # The collector would walk the modules' objects again and again, and they are never freed.
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()
        gc.enable()
