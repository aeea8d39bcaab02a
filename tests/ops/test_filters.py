import numpy as np
import pytest
import torch
from scipy import ndimage

from eda_diffusers.ops.filters import blur, power, split_bands


@pytest.mark.parametrize(("shape", "sigma"), [((40, 700), 1.5), ((650, 30), 12.0), ((20, 20), 30.0)])
def test_blur_is_a_gaussian_that_is_normalised_at_the_edges(shape, sigma):
    image = np.random.default_rng(0).random(shape)
    total, weight = (ndimage.gaussian_filter(part, sigma, mode="constant", truncate=6) for part in (image, image**0))
    np.testing.assert_allclose(blur(torch.from_numpy(image), sigma), total / weight, atol=1e-5)


def test_power_is_torchs_down_to_black():
    values = torch.linspace(0, 2, 21)
    for exponent in (0.45, 2.2, torch.linspace(0.5, 1.5, 21)):
        torch.testing.assert_close(power(values, exponent), values**exponent)


def test_bands_sum_to_the_image_and_sort_waves_by_frequency():
    y, x = torch.arange(75)[:, None], torch.arange(90)
    slow, fast = ((2 * np.pi * frequency * (0.6 * x + 0.8 * y)).cos() for frequency in (0.15, 0.45))
    bands = torch.cat(list(split_bands((slow + fast)[None], (0, 0.15, 0.3))))
    torch.testing.assert_close(bands.sum(0), slow + fast, atol=1e-5, rtol=0)
    torch.testing.assert_close(
        bands[1:, 20:-20, 20:-20], torch.stack([slow, fast])[:, 20:-20, 20:-20], atol=0.01, rtol=0
    )
