"""The measures as modules of the `evaluate` library. They need no network."""

from typing import Any

import datasets
import evaluate
import numpy as np

from . import __all__ as _names
from . import functions

# The arguments of each measure's function, as the columns that `add_batch` takes.
_COLUMNS = {"cv": ("predictions", "regions"), "cjv": ("predictions", "regions", "other_regions")}


class ImageMetric(evaluate.Metric):
    """Scores images as they are added, and stores only the scores, since Arrow is very slow on nested pixels."""

    def __init__(self, measure: str, options: dict[str, Any], **module_options: Any) -> None:
        self.measure, self.options = measure, options
        super().__init__(config_name=measure, **module_options)

    def _info(self) -> evaluate.MetricInfo:
        features = datasets.Features({"scores": datasets.Value("float64")})
        return evaluate.MetricInfo(description=getattr(functions, self.measure).__doc__, citation="", features=features)

    def add_batch(self, **columns: Any) -> None:
        """Takes lists named `predictions`, `references` and `regions`; CJV takes `other_regions` as well."""
        names = _COLUMNS.get(self.measure, ("predictions", "references", "regions"))
        if unknown := columns.keys() - set(names):
            raise ValueError(f"{self.measure} takes {', '.join(names)}, not {', '.join(unknown)}")
        rows = zip(*(columns.get(name, [None] * len(columns["predictions"])) for name in names), strict=True)
        super().add_batch(scores=[getattr(functions, self.measure)(*row, **self.options) for row in rows])

    def add(self, **values: Any) -> None:
        """Takes one `prediction`, `reference` and `region`."""
        self.add_batch(**{f"{name}s": [value] for name, value in values.items()})

    def compute(self, **columns: Any) -> dict[str, Any] | None:
        """The mean score and each image's, over what was added and what is given here."""
        if columns:
            self.add_batch(**columns)
        return super().compute()  # type: ignore[no-any-return]

    def _compute(self, scores: list[float]) -> dict[str, Any]:
        return {self.measure: float(np.mean(scores)), f"{self.measure}_per_image": list(scores)}


def load(measure: str, data_range: float | None = None, **module_options: Any) -> ImageMetric:
    """The module for a measure. Further options are `evaluate`'s, such as `num_process`."""
    if measure not in _names:
        raise ValueError(f"unknown measure {measure!r}; choose from {', '.join(_names)}")
    module_options.setdefault("keep_in_memory", module_options.get("num_process", 1) == 1)
    return ImageMetric(measure, {} if data_range is None else {"data_range": data_range}, **module_options)
