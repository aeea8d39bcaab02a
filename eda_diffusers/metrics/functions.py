"""The measures. Each takes arrays or tensors, and an optional boolean region.

A picture is (H, W), (H, W, C) or (C, H, W), and its region is (H, W). Measures without windows take any shape.
"""

from typing import Any

import numpy as np

_BEST_PSNR = 100.0
_FLOAT_BOUNDS = (-1.0, 2.0)
"""Floats within these are taken to run from 0 to 1, with some noise."""
_MOST_CHANNELS = 4


def _array(values: Any) -> np.ndarray:
    """With any channels last."""
    if hasattr(values, "detach"):
        values = (values.double() if values.is_floating_point() else values).numpy(force=True)
    array = np.asarray(values)
    channels_first = array.ndim == 3 and array.shape[0] <= _MOST_CHANNELS < array.shape[2]
    return np.moveaxis(array, 0, -1) if channels_first else array


def _pair(image: Any, reference: Any) -> tuple[np.ndarray, np.ndarray]:
    a, b = _array(image), _array(reference)
    if a.shape != b.shape:
        raise ValueError(f"the images differ in shape: {a.shape} and {b.shape}")
    return a, b


def _scaled(values: np.ndarray, data_range: float | None) -> np.ndarray:
    """In units of the range: the one given, or that of an unsigned integer type, or else 1."""
    if data_range is not None:
        if not data_range > 0:
            raise ValueError(f"data_range must be above zero, not {data_range}")
        return values.astype(np.float64) / data_range
    if values.dtype in (np.uint8, np.uint16):
        return values / np.iinfo(values.dtype).max
    if values.size and (values.min() < _FLOAT_BOUNDS[0] or values.max() > _FLOAT_BOUNDS[1]):
        raise ValueError(f"values from {values.min():g} to {values.max():g} do not run from 0 to 1: give data_range")
    return values.astype(np.float64)


def _scaled_pair(image: Any, reference: Any, data_range: float | None) -> tuple[np.ndarray, np.ndarray]:
    a, b = _pair(image, reference)
    return _scaled(a, data_range), _scaled(b, data_range)


def _within(values: np.ndarray, region: Any) -> np.ndarray:
    if region is not None:
        inside = _array(region) > 0
        values = values[inside[..., 0] if inside.shape[2:] == (1,) and inside.shape != values.shape else inside]
    if not values.size:
        raise ValueError("the region is empty")
    return values.astype(np.float64)


def psnr(image: Any, reference: Any, region: Any = None, data_range: float | None = None) -> float:
    """The peak signal-to-noise ratio.

    Args:
        image: The one to score.
        reference: The true one.
        region: Where to score, if not everywhere.
        data_range: The peak. By default 255 for uint8, 65535 for uint16, and 1 for floats, which must be near 0 to 1.

    Returns:
        Decibels. Equal images score 100, so that a mean over images stays finite.

    Example:
        >>> round(psnr(np.full((8, 8), 0.6), np.full((8, 8), 0.5)))
        20
    """
    a, b = _scaled_pair(image, reference, data_range)
    return float(-10 * np.log10(max(np.mean(_within(a - b, region) ** 2), 10 ** (-_BEST_PSNR / 10))))


def ssim(image: Any, reference: Any, region: Any = None, data_range: float | None = None) -> float:
    """scikit-image's SSIM with its default 7×7 window. A volume is scored slice by slice along its last axis.

    Args:
        image: With `reference`, `region` and `data_range`, as for `psnr`.

    Returns:
        Up to 1. For a region, the mean of the SSIM map there.
    """
    from skimage.metrics import structural_similarity

    a, b = _scaled_pair(image, reference, data_range)
    mean, values = structural_similarity(a, b, data_range=1, channel_axis=2 if a.ndim == 3 else None, full=True)
    return float(mean if region is None else _within(values, region).mean())


def lab_error(image: Any, reference: Any, region: Any = None, data_range: float | None = None) -> float:
    """The colour error between sRGB pictures that shadow papers call RMSE.

    Args:
        image: With `reference`, `region` and `data_range`, as for `psnr`.

    Returns:
        The mean of |ΔL| + |Δa| + |Δb|.
    """
    from skimage.color import rgb2lab

    a, b = _scaled_pair(image, reference, data_range)
    return float(_within(np.abs(rgb2lab(a) - rgb2lab(b)).sum(-1), region).mean())


def cv(image: Any, region: Any = None) -> float:
    """The coefficient of variation of one tissue: standard deviation over mean.

    Args:
        image: The one to score.
        region: The tissue.
    """
    values = _within(_array(image), region)
    return float(values.std() / values.mean())


def cjv(image: Any, first: Any, second: Any) -> float:
    """The coefficient of joint variation of two tissues. Unlike CV, it rises when real contrast is flattened.

    Args:
        image: The one to score.
        first: One tissue's region.
        second: The other's.
    """
    a, b = (_within(_array(image), region) for region in (first, second))
    return float((a.std() + b.std()) / abs(a.mean() - b.mean()))


def coco(image: Any, reference: Any, region: Any = None) -> float:
    """Pearson's correlation coefficient.

    Args:
        image: With `reference` and `region`, as for `psnr`.
    """
    a, b = (_within(values, region).ravel() for values in _pair(image, reference))
    return float(np.corrcoef(a, b)[0, 1])


def field_error(image: Any, reference: Any, region: Any = None) -> float:
    """The standard deviation of log(image / reference): zero when the two differ by one overall scale.

    Args:
        image: With `reference` and `region`, as for `psnr`.
    """
    a, b = (_within(values, region) for values in _pair(image, reference))
    return float(np.log(a / b).std())
