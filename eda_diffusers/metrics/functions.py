"""The measures. Images are (H, W) or (H, W, C), and a region is (H, W); those without channels take any shape."""

from typing import Any

import numpy as np

_BEST_PSNR = 100.0


def _array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu().double() if hasattr(values, "detach") else values, dtype=np.float64)


def _pair(image: Any, reference: Any) -> tuple[np.ndarray, np.ndarray]:
    a, b = _array(image), _array(reference)
    if a.shape != b.shape:
        raise ValueError(f"the images differ in shape: {a.shape} and {b.shape}")
    return a, b


def _within(values: np.ndarray, region: Any) -> np.ndarray:
    chosen = values if region is None else values[_array(region) > 0]
    if not chosen.size:
        raise ValueError("the region is empty")
    return chosen


def psnr(image: Any, reference: Any, region: Any = None, data_range: float = 1.0) -> float:
    """In dB. Equal images score 100, so that a mean over images stays finite."""
    a, b = _pair(image, reference)
    error = np.mean(_within(a - b, region) ** 2) / data_range**2
    return float(-10 * np.log10(max(error, 10 ** (-_BEST_PSNR / 10))))


def ssim(image: Any, reference: Any, region: Any = None, data_range: float = 1.0) -> float:
    """scikit-image's SSIM with its default 7×7 window. For a region, the mean of its map there."""
    from skimage.metrics import structural_similarity

    a, b = _pair(image, reference)
    mean, values = structural_similarity(
        a, b, data_range=data_range, channel_axis=2 if a.ndim == 3 else None, full=True
    )
    return float(mean if region is None else _within(values, region).mean())


def lab_error(image: Any, reference: Any, region: Any = None) -> float:
    """The mean of |ΔL| + |Δa| + |Δb| between sRGB images from 0 to 1, which shadow papers call RMSE."""
    from skimage.color import rgb2lab

    a, b = _pair(image, reference)
    return float(_within(np.abs(rgb2lab(a) - rgb2lab(b)).sum(-1), region).mean())


def cv(image: Any, region: Any = None) -> float:
    """The coefficient of variation of one tissue: standard deviation over mean."""
    values = _within(_array(image), region)
    return float(values.std() / values.mean())


def cjv(image: Any, first: Any, second: Any) -> float:
    """The coefficient of joint variation of two tissues. Unlike CV, it rises when real contrast is flattened."""
    a, b = (_within(_array(image), region) for region in (first, second))
    return float((a.std() + b.std()) / abs(a.mean() - b.mean()))


def coco(image: Any, reference: Any, region: Any = None) -> float:
    """Pearson's correlation coefficient."""
    a, b = (_within(values, region).ravel() for values in _pair(image, reference))
    return float(np.corrcoef(a, b)[0, 1])


def field_error(image: Any, reference: Any, region: Any = None) -> float:
    """The standard deviation of log(image / reference): zero when the two differ by one overall scale."""
    a, b = (_within(values, region) for values in _pair(image, reference))
    return float(np.log(a / b).std())
