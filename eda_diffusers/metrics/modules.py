"""The measures as modules of the `evaluate` library. They need no network."""

from pathlib import Path
from typing import Any, ClassVar

import datasets
import evaluate
import numpy as np

from . import __all__ as _names
from . import functions

PATH = str(Path(__file__).with_name("image_metric.py"))
"""For `evaluate.load(PATH, "psnr")`."""

# The arguments of each measure's function, as the columns that `add_batch` takes.
_COLUMNS = {"cv": ("predictions", "regions"), "cjv": ("predictions", "regions", "other_regions")}


class ImageMetric(evaluate.Metric):
    """Scores images as they are added, and stores only the scores, since Arrow is very slow on nested pixels.

    Args:
        config_name: The measure's name.
        data_range: For PSNR, SSIM and the LAB error.
        regions: Whether a region comes with every image. `evaluate.combine` passes regions to `add_batch` only then.
        module_options: `evaluate`'s own, such as `num_process`.
    """

    _RANGED: ClassVar[tuple[str, ...]] = ("psnr", "ssim", "lab_error")

    def __init__(
        self,
        config_name: str | None = None,
        data_range: float | None = None,
        regions: bool = False,
        **module_options: Any,
    ) -> None:
        if config_name not in _names:
            raise ValueError(f"unknown measure {config_name!r}; choose from {', '.join(_names)}")
        self.measure, self.data_range = str(config_name), data_range
        self.columns = _COLUMNS.get(self.measure, ("predictions", "references", "regions"))
        self.required = self.columns if regions or self.measure in _COLUMNS else self.columns[:2]
        module_options["keep_in_memory"] = module_options.get("num_process", 1) == 1
        super().__init__(config_name=config_name, **module_options)

    def _info(self) -> evaluate.MetricInfo:
        features = datasets.Features({name: datasets.Value("float64") for name in self.required})
        return evaluate.MetricInfo(description=getattr(functions, self.measure).__doc__, citation="", features=features)

    def add_batch(self, **columns: Any) -> None:
        """Takes lists named `predictions`, `references` and `regions`; CJV takes `other_regions` as well."""
        data_range = columns.pop("data_range", self.data_range)
        if unknown := columns.keys() - {*self.columns, "references", "regions", "other_regions"}:
            raise ValueError(f"{self.measure} takes {', '.join(self.columns)}, not {', '.join(unknown)}")
        count = len(columns["predictions"])
        given = [[None] * count if columns.get(name) is None else columns[name] for name in self.columns]
        options = {"data_range": data_range} if self.measure in self._RANGED else {}
        scores = [getattr(functions, self.measure)(*row, **options) for row in zip(*given, strict=True)]
        super().add_batch(**dict.fromkeys(self.required, scores))  # `combine` asks for the columns by these names.

    def add(self, **values: Any) -> None:
        """Takes one `prediction`, `reference` and `region`."""
        self.add_batch(**{f"{name.removesuffix('s')}s": [value] for name, value in values.items()})

    def compute(self, **columns: Any) -> dict[str, Any] | None:
        """The mean score and each image's, over what was added and what is given here."""
        if columns.get("predictions") is not None:
            self.add_batch(**columns)
        return super().compute()  # type: ignore[no-any-return]

    def _compute(self, predictions: list[float], **_: Any) -> dict[str, Any]:
        return {self.measure: float(np.mean(predictions)), f"{self.measure}_per_image": list(predictions)}


def load(measure: str, data_range: float | None = None, **module_options: Any) -> ImageMetric:
    """The `evaluate` module of a measure.

    Args:
        measure: A function's name in `eda_diffusers.metrics`.
        data_range: For PSNR, SSIM and the LAB error.
        module_options: `evaluate`'s own, such as `num_process`.

    Example:
        >>> load("psnr").compute(predictions=[np.ones((8, 8))], references=[np.ones((8, 8))])["psnr"]
        100.0
    """
    return ImageMetric(measure, data_range, **module_options)
