"""The script that `evaluate.load` copies and imports. `modules.PATH` is its path."""

from eda_diffusers.metrics.modules import ImageMetric

__all__ = ["ImageMetric"]
