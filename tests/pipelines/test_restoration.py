"""What every restoration model shares: diffusers' habits, batching, saving and loading."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import shipped
from huggingface_hub import ModelCard

from eda_diffusers import EDARestorationPipeline, EDAScheduler


@pytest.fixture(params=["mri-bias", "ct-metal", "shadow"])
def case(request, head, screws, photo):
    image = {"mri-bias": head.degraded, "ct-metal": screws.degraded, "shadow": photo / np.float32(255)}[request.param]
    return shipped(request.param), image


def test_half_precision_is_close(case):
    pipeline, image = case
    half = EDARestorationPipeline.from_pretrained(pipeline.model_name, torch_dtype=torch.bfloat16).to("cpu")
    assert half.unet.dtype == torch.bfloat16
    assert np.abs(half(image).images[0] - pipeline(image).images[0]).mean() < 0.004 * np.ptp(image)


def test_sampling_runs_through_the_unet_and_the_scheduler(case):
    pipeline, image = case
    calls, steps = [], []
    with pipeline.unet.register_forward_hook(lambda *_: calls.append(1)):
        normal, _ = pipeline(image, 3, return_dict=False, callback_on_step_end=lambda _, i, t, state: steps.append(i))
    assert steps == [0, 1, 2] and len(calls) >= 3
    with pipeline.unet.conv_out.register_forward_hook(lambda module, inputs, output: 0 * output):
        assert np.abs(pipeline(image, 3).images[0] - normal[0]).max() > 0.005 * np.ptp(image)


def test_a_callback_can_replace_the_state(mri, head):
    tilt = torch.linspace(-0.2, 0.2, 64)

    def callback(pipeline, step, t, state):
        return {"latents": state["latents"] + tilt * (step == 4)}

    ratio = mri(head.degraded, callback_on_step_end=callback).degradations[0] / mri(head.degraded).degradations[0]
    assert ratio[35, 40, 15] > 1.1 * ratio[35, 40, -15]


def test_heun_restores_too(head):
    scheduler = EDAScheduler.from_config(shipped("mri-bias").scheduler.config, solver="heun")
    pipeline = EDARestorationPipeline.from_pretrained("mri-bias", scheduler=scheduler)
    assert head.score(pipeline(head.degraded).images[0]) < 0.04


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_inference_steps": 0}, "at least 1"),
        ({"output_type": "pil"}, "output_type"),
        ({"mask": [None, None]}, "1 images and 2 masks"),
        ({"batch_size": 0}, "batch_size"),
        ({"spacing": (1, 0, 1)}, "spacing"),
    ],
)
def test_bad_arguments_are_refused(mri, head, options, message):
    with pytest.raises(ValueError, match=message):
        mri(head.degraded, **options)


def test_a_model_folder_cannot_run_code(mri, tmp_path):
    mri.save_pretrained(tmp_path)
    marker = tmp_path / "ran"
    (tmp_path / "task" / "custom.py").write_text(f"open({str(marker)!r}, 'w')")
    index = json.loads((tmp_path / "model_index.json").read_text())
    (tmp_path / "model_index.json").write_text(json.dumps({**index, "task": ["custom", "Custom"]}))
    with pytest.raises(ValueError, match="Custom"):
        EDARestorationPipeline.from_pretrained(tmp_path)
    assert not marker.exists()


def test_pickled_weights_are_not_loaded(mri, tmp_path):
    mri.save_pretrained(tmp_path)
    next((tmp_path / "unet").glob("*.safetensors")).unlink()
    mri.unet.save_pretrained(tmp_path / "unet", safe_serialization=False)
    with pytest.raises(OSError, match="safetensors"):
        EDARestorationPipeline.from_pretrained(tmp_path)


def test_a_missing_model_names_the_shipped_ones():
    with pytest.raises(FileNotFoundError, match="mri-bias"):
        EDARestorationPipeline.from_pretrained("mri")


def test_an_option_of_another_task_is_refused(mri, head):
    with pytest.raises(TypeError, match="no option points"):
        mri(head.degraded, points=[(1, 1)])


def test_variants_pickles_and_the_default_step_count_are_saved(mri, head, tmp_path):
    two = EDARestorationPipeline.from_pipe(mri, default_num_inference_steps=2)
    assert two.unet is mri.unet and two.card == mri.card
    two.save_pretrained(tmp_path / "a", variant="fp16")
    two.save_pretrained(tmp_path / "b", safe_serialization=False)
    expected = mri(head.degraded, 2).images[0]
    for folder, options in (("a", {"variant": "fp16", "low_cpu_mem_usage": False}), ("b", {"use_safetensors": False})):
        loaded = EDARestorationPipeline.from_pretrained(tmp_path / folder, **options)
        np.testing.assert_allclose(loaded(head.degraded).images[0], expected, rtol=1e-4)


def test_offloading_changes_nothing(mri, head):
    offloaded = EDARestorationPipeline.from_pretrained("mri-bias")
    offloaded.enable_model_cpu_offload(device="cpu")
    assert hasattr(offloaded.unet, "_hf_hook")
    np.testing.assert_allclose(offloaded(head.degraded).images[0], mri(head.degraded).images[0], rtol=1e-4)


@pytest.mark.parametrize("how", ["as it loads", "later", "in place"])
def test_other_weights_do_not_get_the_cards_scores(mri, tmp_path, how):
    other = mri.task.make_unet([8])
    pipeline = EDARestorationPipeline.from_pretrained("mri-bias", **({"unet": other} if how == "as it loads" else {}))
    if how == "later":
        pipeline.unet = other
    if how == "in place":
        pipeline.unet.conv_in.weight.data += 1e-4
    pipeline.save_pretrained(tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    assert not card.data.eval_results and "## Results" not in card.text
    assert card.data.license == ModelCard(mri.card).data.license and "SynthSeg" in card.text


def test_a_path_with_a_shipped_name_is_a_folder_and_the_error_says_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match="no folder shadow: .* as a string"):
        EDARestorationPipeline.from_pretrained(Path("shadow"))
