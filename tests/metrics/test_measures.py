import evaluate
import numpy as np
import pytest
import torch
from scipy import stats
from skimage import color
from skimage import metrics as reference

from eda_diffusers import metrics
from eda_diffusers.metrics.modules import PATH, load

RNG = np.random.default_rng(0)
CLEAN = RNG.uniform(0.2, 0.8, (24, 30, 3))
NOISY = CLEAN + RNG.uniform(-0.1, 0.1, CLEAN.shape)
LEFT = np.broadcast_to(np.arange(30) < 12, (24, 30))


def test_measures_agree_with_other_libraries():
    assert metrics.psnr(torch.tensor(NOISY), CLEAN) == pytest.approx(
        reference.peak_signal_noise_ratio(CLEAN, NOISY, data_range=1)
    )
    assert metrics.ssim(NOISY, CLEAN) == pytest.approx(
        reference.structural_similarity(CLEAN, NOISY, data_range=1, channel_axis=2)
    )
    assert metrics.coco(NOISY, CLEAN) == pytest.approx(stats.pearsonr(NOISY.ravel(), CLEAN.ravel())[0])
    assert metrics.cv(NOISY, LEFT) == pytest.approx(stats.variation(NOISY[:, :12], axis=None))


def test_measures_of_known_cases():
    assert metrics.lab_error(np.ones((2, 2, 3)), np.zeros((2, 2, 3))) == pytest.approx(100, abs=0.01)
    assert metrics.lab_error(NOISY, CLEAN) >= color.deltaE_cie76(color.rgb2lab(NOISY), color.rgb2lab(CLEAN)).mean()
    assert metrics.cjv([1, 3, 9, 15], [1, 1, 0, 0], [0, 0, 1, 1]) == pytest.approx((1 + 3) / 10)
    assert metrics.field_error(3 * CLEAN, CLEAN) == pytest.approx(0, abs=1e-12)
    assert metrics.field_error([np.e, 1 / np.e], [1, 1]) == pytest.approx(1)


def test_a_region_sees_only_its_own_pixels():
    image, far = np.where(LEFT[..., None], NOISY, CLEAN), np.broadcast_to(np.arange(30) > 16, (24, 30))
    assert metrics.psnr(image, CLEAN, LEFT) == pytest.approx(metrics.psnr(NOISY[:, :12], CLEAN[:, :12]))
    assert (metrics.lab_error(image, CLEAN, far), metrics.ssim(image, CLEAN, far)) == pytest.approx((0, 1))
    with pytest.raises(ValueError, match="empty"):
        metrics.psnr(image, CLEAN, LEFT & far)


@pytest.mark.parametrize("name", ["psnr", "ssim", "lab_error", "coco", "field_error"])
def test_evaluate_modules(name):
    module, function = load(name), getattr(metrics, name)
    module.add(prediction=NOISY, reference=CLEAN, region=LEFT)
    result = module.compute(predictions=[NOISY], references=[CLEAN])
    assert result[name] == pytest.approx((function(NOISY, CLEAN, LEFT) + function(NOISY, CLEAN)) / 2)


def test_evaluate_modules_without_a_reference():
    assert load("cv").compute(predictions=[NOISY], regions=[LEFT])["cv"] == pytest.approx(metrics.cv(NOISY, LEFT))
    result = load("cjv").compute(predictions=[NOISY], regions=[LEFT], other_regions=[~LEFT])
    assert result["cjv"] == pytest.approx(metrics.cjv(NOISY, LEFT, ~LEFT))


@pytest.mark.parametrize("measure", [metrics.psnr, metrics.ssim, metrics.lab_error])
def test_the_range_comes_from_the_type_and_is_never_guessed(measure):
    eight = [(255 * image).round().astype("u1") for image in (NOISY, CLEAN)]
    expected = pytest.approx(measure(eight[0] / 255, eight[1] / 255))
    assert measure(*eight) == expected and measure(*(257 * image.astype("u2") for image in eight)) == expected
    assert measure(*(torch.from_numpy(image).permute(2, 0, 1) for image in eight)) == expected
    assert measure(1.0 * eight[0], 1.0 * eight[1], data_range=255) == expected
    with pytest.raises(ValueError, match="data_range"):
        measure(1.0 * eight[0], 1.0 * eight[1])


def test_the_modules_load_through_evaluate_and_combine(tmp_path, monkeypatch):
    monkeypatch.setattr("evaluate.config.HF_MODULES_CACHE", tmp_path)
    both = evaluate.combine([evaluate.load(PATH, "psnr"), evaluate.load(PATH, "ssim")])
    both.add(prediction=NOISY, reference=CLEAN)
    both.add_batch(predictions=[NOISY], references=[CLEAN])
    result = both.compute(predictions=[CLEAN], references=[CLEAN])
    assert result["psnr_per_image"] == pytest.approx([metrics.psnr(NOISY, CLEAN)] * 2 + [100])
    assert result["ssim"] == pytest.approx((2 * metrics.ssim(NOISY, CLEAN) + 1) / 3)
