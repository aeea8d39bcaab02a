"""Times calls and commands, and prints each as a row of a Markdown table."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable

COMMAND = [sys.executable, "-m", "eda_diffusers"]
_PEAK_UNIT = 1 if sys.platform == "darwin" else 1024
"""In bytes."""
_MEASURER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
"""A small process starts the command, since a child of this one would inherit its peak memory."""


def warm_seconds(call: Callable[[], object], repeats: int) -> float:
    """The median, after one call that is not counted if there are several."""
    seconds = []
    for _ in range(repeats + (repeats > 1)):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[-repeats:])


def warm(name: str, call: Callable[[], object], repeats: int = 3) -> float:
    seconds = warm_seconds(call, repeats)
    print(f"| {name} | {seconds:.3f} | |", flush=True)
    return seconds


def cold(name: str, *command: object, repeats: int = 1) -> float:
    """The median time and peak memory of a command."""
    measurer = [sys.executable, "-c", _MEASURER, *map(str, command)]
    runs = [subprocess.check_output(measurer, text=True).split() for _ in range(repeats)]
    seconds, peak = (statistics.median(map(float, column)) for column in zip(*runs, strict=True))
    print(f"| {name} | {seconds:.2f} | {peak * _PEAK_UNIT / 1e9:.2f} |", flush=True)
    return seconds
