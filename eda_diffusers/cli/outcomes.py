"""What became of each input: a line for people, and a record for the report."""

import json
import os
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import __version__
from ..io.atomic import written_whole

RESTORED, UNCHANGED, PASSED_OVER, FAILED = STATUSES = ("restored", "unchanged", "passed over", "failed")
_MOST_LINES = 5
"""For files of one folder that are passed over for one reason. More are counted in one line."""


@dataclass
class Outcome:
    input: Path
    status: str
    summary: str
    output: Path | None = None
    details: dict[str, Any] = field(default_factory=dict)

    def record(self) -> dict[str, Any]:
        output = self.output and str(self.output)
        return {
            "input": _short(self.input),
            "status": self.status,
            "output": output,
            **self.details,
            "summary": self.summary,
        }

    def line(self) -> str:
        if self.status == PASSED_OVER:
            return f"{_short(self.input)}: passed over, since it is {self.summary}"
        return f"{_short(self.input)}{f' -> {self.output}' if self.output else ''}: {self.summary}"


def _short(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def say(line: str, file: Any = None) -> None:
    """A file's name stays text: it cannot move the cursor, or fail to encode."""
    print("".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line), file=file, flush=True)


def print_passed_over(outcomes: list[Outcome]) -> None:
    groups = defaultdict(list)
    for outcome in outcomes:
        if outcome.status == PASSED_OVER:
            groups[outcome.input.parent, outcome.summary].append(outcome)
    for (folder, reason), group in groups.items():
        for outcome in group if len(group) <= _MOST_LINES else ():
            say(outcome.line())
        if len(group) > _MOST_LINES:
            say(f"{_short(folder)}: {len(group)} passed over, from {group[0].input.name} on, since each is {reason}")


def conclude(outcomes: list[Outcome], model: str, report: Path | None) -> int:
    """Lists the failures, prints the counts, writes the report, and returns the exit status."""
    counts = Counter(outcome.status for outcome in outcomes)
    tried = len(outcomes) - counts[PASSED_OVER]
    if counts[FAILED] and tried > 1:
        say(f"eda-diffusers: {counts[FAILED]} of {tried} inputs failed:", sys.stderr)
    for outcome in outcomes:
        if outcome.status == FAILED:
            say(f"eda-diffusers: {outcome.line()}", sys.stderr)
    say(", ".join(f"{counts[status]} {status}" for status in STATUSES))
    if report:
        content = {"version": __version__, "model": model, "counts": {status: counts[status] for status in STATUSES}}
        with written_whole(report) as path:
            path.write_text(json.dumps(content | {"inputs": [outcome.record() for outcome in outcomes]}, indent=1))
    return int(bool(counts[FAILED]))
