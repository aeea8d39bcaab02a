"""EDAScheduler in the place of diffusers' schedulers, in diffusers' pipelines."""

import pytest
import torch
import transformers
from diffusers import (
    AutoencoderKL,
    DDIMScheduler,
    DDPMPipeline,
    DDPMScheduler,
    EDMEulerScheduler,
    FlowMatchEulerDiscreteScheduler,
    HeunDiscreteScheduler,
    IFImg2ImgPipeline,
    IFPipeline,
    PNDMScheduler,
    StableDiffusionImg2ImgPipeline,
    StableDiffusionPipeline,
    UNet2DConditionModel,
)
from diffusers.training_utils import compute_snr

from eda_diffusers import EDAScheduler
from eda_diffusers.networks import make_unet


def seeded():
    return torch.Generator().manual_seed(0)


def run(scheduler, steps=10):
    scheduler.set_timesteps(steps)
    x, generator = torch.randn(2, 3, 8, 8, generator=seeded()), seeded()
    for t in scheduler.timesteps:
        output = 0.8 * x + 0.3 * x.roll(1, 2).sin()
        if scheduler.config.get("variance_type", "").startswith("learned"):
            output = torch.cat([output, 0.1 * x.cos().abs()], dim=1)
        x = scheduler.step(output, t, x, generator=generator).prev_sample
    return x


SETTINGS = [
    {},
    {"clip_sample": False},
    {"prediction_type": "sample", "clip_sample_range": 0.5},
    {"prediction_type": "v_prediction", "beta_schedule": "squaredcos_cap_v2", "timestep_spacing": "trailing"},
    {"thresholding": True, "sample_max_value": 1.5, "dynamic_thresholding_ratio": 0.9},
    {"beta_schedule": "scaled_linear", "steps_offset": 1},
]


@pytest.mark.parametrize("settings", [*SETTINGS, {"set_alpha_to_one": False, "steps_offset": 1}])
def test_euler_is_ddim(settings):
    theirs = DDIMScheduler(**settings)
    torch.testing.assert_close(run(EDAScheduler.from_config(theirs.config)), run(theirs), atol=5e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "settings",
    SETTINGS + [{"variance_type": kind} for kind in ("fixed_large", "fixed_small_log", "learned", "learned_range")],
)
def test_ancestral_is_ddpm(settings):
    theirs = DDPMScheduler(**settings)
    ours = EDAScheduler.from_config(theirs.config, solver="ancestral")
    torch.testing.assert_close(run(ours), run(theirs), atol=5e-4, rtol=1e-3)


def test_a_source_that_cannot_clip_is_not_given_clipping():
    assert not EDAScheduler.from_config(PNDMScheduler().config).config.clip_sample


@pytest.mark.parametrize(
    "source",
    [
        DDIMScheduler(rescale_betas_zero_snr=True),
        DDPMScheduler(beta_schedule="sigmoid"),
        DDPMScheduler(variance_type="fixed_large_log"),
        FlowMatchEulerDiscreteScheduler(),
        EDMEulerScheduler(),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_an_error(source):
    with pytest.raises(ValueError, match="cannot honour|must be"):
        EDAScheduler.from_config(source.config)


def assert_same_images(pipeline, solver, **arguments):
    pipeline.set_progress_bar_config(disable=True)
    theirs = pipeline(generator=seeded(), num_inference_steps=5, output_type="np", **arguments).images
    pipeline.scheduler = EDAScheduler.from_config(pipeline.scheduler.config, solver=solver)
    ours = pipeline(generator=seeded(), num_inference_steps=5, output_type="np", **arguments).images
    assert theirs.std() > 0.01
    torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=0)
    return ours


def test_ddpm_pipeline():
    unet = make_unet(3, 3, [8, 16], sample_size=8)
    unet.conv_out.reset_parameters()
    assert_same_images(DDPMPipeline(unet, DDPMScheduler()), "ancestral")


def conditional_unet(channels, outputs):
    torch.manual_seed(0)
    blocks = {
        "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
        "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
    }
    return UNet2DConditionModel(
        8,
        channels,
        outputs,
        block_out_channels=(8, 8),
        norm_num_groups=4,
        layers_per_block=1,
        cross_attention_dim=8,
        attention_head_dim=2,
        **blocks,
    )


@pytest.fixture
def tokenizer():
    words = ["<|startoftext|>", "<|endoftext|>", "a</w>", "b</w>"]
    return transformers.CLIPTokenizer(vocab={word: i for i, word in enumerate(words)}, merges=[], model_max_length=77)


IMAGE = {"image": torch.rand(1, 3, 8, 8, generator=seeded()), "strength": 0.6}
NO_CHECKER = {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}


@pytest.mark.parametrize(("kind", "extra"), [(StableDiffusionPipeline, {}), (StableDiffusionImg2ImgPipeline, IMAGE)])
def test_stable_diffusion(kind, extra, tokenizer):
    unet = conditional_unet(4, 4)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    encoder = transformers.CLIPTextModel(
        transformers.CLIPTextConfig(vocab_size=4, bos_token_id=0, eos_token_id=1, **sizes)
    )
    scheduler = DDIMScheduler(beta_schedule="scaled_linear", clip_sample=False, set_alpha_to_one=False, steps_offset=1)
    pipeline = kind(
        AutoencoderKL(block_out_channels=(8,), norm_num_groups=4), encoder, tokenizer, unet, scheduler, **NO_CHECKER
    )
    images = assert_same_images(pipeline, "euler", prompt="a", guidance_scale=5, **extra)
    other = pipeline("b", generator=seeded(), num_inference_steps=5, output_type="np", guidance_scale=5, **extra).images
    assert abs(images - other).max() > 1e-3


@pytest.mark.parametrize(("kind", "extra"), [(IFPipeline, {}), (IFImg2ImgPipeline, IMAGE)])
def test_deepfloyd_if(kind, extra, tokenizer):
    unet = conditional_unet(3, 6)
    encoder = transformers.T5EncoderModel(
        transformers.T5Config(vocab_size=4, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    )
    scheduler = DDPMScheduler(
        beta_schedule="squaredcos_cap_v2", thresholding=True, sample_max_value=1.5, variance_type="learned_range"
    )
    pipeline = kind(tokenizer, encoder.eval(), unet, scheduler, watermarker=None, **NO_CHECKER)
    assert_same_images(pipeline, "ancestral", prompt="a", clean_caption=False, **extra)


def test_a_sources_own_defaults_are_taken_over():
    source = HeunDiscreteScheduler()
    ours = EDAScheduler.from_config(source.config, solver="heun")
    assert not ours.config.clip_sample
    torch.testing.assert_close(ours.alphas_cumprod, source.alphas_cumprod, rtol=1e-4, atol=0)


def test_what_diffusers_training_scripts_call():
    theirs, times = DDPMScheduler(), torch.tensor([0, 400, 999])
    ours, (x, noise) = EDAScheduler.from_config(theirs.config), torch.randn(2, 3, 1, 4, 4, generator=seeded())
    torch.testing.assert_close(
        ours.get_velocity(x, noise, times), theirs.get_velocity(x, noise, times), atol=1e-4, rtol=0
    )
    torch.testing.assert_close(compute_snr(ours, times), compute_snr(theirs, times), rtol=2e-3, atol=0)


def test_a_run_may_be_given_its_sigmas():
    scheduler = EDAScheduler.for_restoration("pixel", 0)
    scheduler.set_timesteps(sigmas=[0.7, 0.3, 0.05, 0])
    torch.testing.assert_close(scheduler.sigmas, torch.tensor([0.7, 0.3, 0.05, 0]))
    with pytest.raises(ValueError, match="at most"):
        scheduler.set_timesteps(sigmas=[5.0, 0.3])


@pytest.mark.parametrize("timestep", [-1, 100, 999, float("nan")])
def test_a_timestep_out_of_range_is_refused(timestep):
    with pytest.raises(ValueError, match="run from 0 to 99"):
        EDAScheduler.for_restoration("pixel", 0).add_noise(torch.ones(1, 1), torch.ones(1, 1), torch.tensor([timestep]))


def test_churn_lands_below_the_next_level():
    scheduler = EDAScheduler.for_restoration("pixel", 0, churn=3.0)
    scheduler.set_timesteps(sigmas=[0.6, 0.4])
    after = scheduler.step(torch.ones(1, 1), scheduler.timesteps[0], torch.full((1, 1), 0.6)).prev_sample
    assert after.item() == pytest.approx(0.4 / 4, abs=1e-5)
