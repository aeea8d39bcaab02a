"""Tables as spreadsheets save them."""

import csv
import io
import math
import re
from contextlib import suppress
from pathlib import Path

_DELIMITERS = ",;\t|"


def _key(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


def read_table(path: Path, column: str) -> list[dict[str, str]]:
    """The rows under the line that has the heading `column`. Headings are in lower case, and cells are stripped."""
    from charset_normalizer import from_path

    text = str(from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best() or "").lstrip("\ufeff")
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        lines = [[cell.strip() for cell in line] for line in reader]
        for number, line in enumerate(lines):
            headings = [_key(cell) for cell in line]
            if _key(column) in headings:
                if repeated := {name for name in headings if name and headings.count(name) > 1}:
                    raise ValueError(f"{path.name} has two columns named {min(repeated)}")
                rows = [row + [""] * len(headings) for row in lines[number + 1 :] if any(row) and row != line]
                return [dict(zip(headings, row, strict=False)) for row in rows]
    raise ValueError(f"{path.name} has no column {column!r}")


def number(row: dict[str, str], column: str) -> float:
    """A cell's number, with a decimal point or a decimal comma."""
    with suppress(KeyError, ValueError):
        if math.isfinite(value := float(row[column].replace(",", "."))):
            return value
    raise ValueError(f"the column {column!r} needs a number in the row {', '.join(row.values())}")
