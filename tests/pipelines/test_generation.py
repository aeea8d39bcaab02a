import subprocess
import sys
from pathlib import Path

import pytest
import torch

from eda_diffusers import EDAGenerationPipeline
from eda_diffusers.metrics import psnr
from eda_diffusers.ops.filters import blur


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.fixture(scope="module")
def digits():
    pipeline = EDAGenerationPipeline.from_pretrained("digits")
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def draw(pipeline, seed=0, **options):
    return pipeline(**{"num_inference_steps": 10, "generator": seeded(seed), "output_type": "pt", **options}).images


def test_labels_choose_the_digit(digits):
    zeros, ones = (draw(digits, batch_size=6, class_labels=label) for label in (0, 1))
    assert zeros.sum((1, 2, 3)).min() > ones.sum((1, 2, 3)).max()
    assert zeros[..., 13:15, 13:15].mean() < 0.2 and ones[..., 13:15, 13:15].mean() > 0.6


def test_guidance_is_one_doubled_batch_and_zero_is_unconditional(digits):
    sizes = []
    with digits.unet.register_forward_hook(lambda module, inputs, output: sizes.append(len(inputs[0]))):
        unguided = draw(digits, class_labels=[3, 4], guidance_scale=0)
    assert sizes == [4] * 10
    torch.testing.assert_close(unguided, draw(digits, batch_size=2), atol=1e-3, rtol=0)


def test_a_sample_does_not_depend_on_the_batch(digits):
    together = draw(digits, class_labels=[3, 4], generator=[seeded(1), seeded(2)])
    torch.testing.assert_close(together[1:], draw(digits, 2, class_labels=4), atol=1e-3, rtol=0)


def test_strength_sets_how_far_an_edit_goes(digits):
    start = draw(digits, batch_size=4, class_labels=7)
    distances = [(draw(digits, 1, image=start, strength=s) - start).abs().mean() for s in (0, 0.3, 1)]
    assert distances[0] < 1e-6 < distances[1] < distances[2] / 2


@pytest.mark.parametrize("steps", [1, 10])
def test_denoising_beats_blur(digits, steps):
    clean = draw(digits, class_labels=range(10))
    noisy = clean + 0.5 * torch.randn(clean.shape, generator=seeded(1))
    result = digits.denoise(noisy, 0.5, steps, generator=seeded(), output_type="pt").images
    assert psnr(result, clean) > psnr(blur(noisy, 1.0), clean) + 1


@pytest.mark.parametrize(
    "options", [{"class_labels": 10}, {"strength": 2}, {"batch_size": 3, "class_labels": [1, 2]}, {"output_type": "x"}]
)
def test_bad_arguments_are_refused(digits, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        draw(digits, **options)


def test_the_tour_draws_every_page(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "diffusion_tour.py"
    subprocess.run([sys.executable, script, "--steps", "3", "-o", tmp_path], check=True)
    assert len(list(tmp_path.glob("*.png"))) == 6
