"""On a CUDA GPU, the models give what they give on a CPU, and every recipe trains."""

import numpy as np
import pytest
import torch
from helpers import ROOT, python, shipped

from eda_diffusers import EDAGenerationPipeline, EDARestorationPipeline
from eda_diffusers.task import Request

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(params=["mri-bias", "ct-metal", "shadow"])
def name(request):
    return request.param


@pytest.fixture
def image(name, head, screws, photo):
    return {"mri-bias": head.degraded, "ct-metal": screws.degraded, "shadow": photo / np.float32(255)}[name]


def on_gpu(name, dtype=torch.float32):
    return EDARestorationPipeline.from_pretrained(name, dtype=dtype).to("cuda")


def share_that_differs(name, pipeline, image, **options):
    """Of what the model changes on a CPU."""
    expected, result = (pipe(image, **options).images[0] for pipe in (shipped(name), pipeline))
    return np.abs(result - expected).mean() / np.abs(expected - image).mean()


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 0.01), (torch.float16, 0.03), (torch.bfloat16, 0.1)])
def test_the_result_is_the_cpus(name, image, dtype, limit):
    assert share_that_differs(name, on_gpu(name, dtype), image) < limit


def test_an_ensemble_is_the_cpus(name, image):
    assert share_that_differs(name, on_gpu(name), image, ensemble_size=2) < 0.01


def test_hints_mean_what_they_do_on_a_cpu(photo):
    image, pipeline, box = photo / np.float32(255), on_gpu("shadow"), np.zeros(photo.shape[:2], bool)
    box[:, 120:400] = True
    for hint in ({"points": [(260, 150)]}, {"mask": box}):
        assert share_that_differs("shadow", pipeline, image, **hint) < 0.01


def test_a_tensor_on_the_gpu_comes_back_there(name, image):
    tensor = torch.from_numpy(image).cuda()
    result = on_gpu(name)(tensor.permute(2, 0, 1) if name == "shadow" else tensor).images[0]
    assert result.is_cuda and result.numel() == tensor.numel()


@torch.no_grad()
def test_a_step_replays_as_a_cuda_graph(name, image):
    pipeline = on_gpu(name)
    task, scheduler = pipeline.task, pipeline.scheduler
    options = {option.name: option.default for option in task.options}
    piece = next(task.encode(task.read(image, Request(options=options))))
    scheduler.set_timesteps(1)
    [t], x, condition = scheduler.timesteps, piece.state.clone(), task.prepare(piece.condition)
    level = scheduler.level(t, x)

    def step():
        scheduler.set_timesteps(1)
        return scheduler.step(task.predict(pipeline.unet, x, level, condition), t, x).prev_sample

    expected, graph = step(), torch.cuda.CUDAGraph()
    x.mul_(0.5)
    with torch.cuda.graph(graph):
        replayed = step()
    x.copy_(piece.state)
    graph.replay()
    torch.testing.assert_close(replayed, expected, atol=1e-3, rtol=0)


def test_digits_are_the_cpus():
    pipeline = EDAGenerationPipeline.from_pretrained("digits")
    expected, result = (
        pipeline.to(device)(batch_size=2, generator=torch.Generator().manual_seed(0), output_type="np").images
        for device in ("cpu", "cuda")
    )
    assert np.abs(result - expected).mean() < 0.01


@pytest.mark.parametrize(
    ("script", "model", "flags"),
    [
        ("bias_field", "mri-bias", "--mixed_precision fp16"),
        ("bias_field", "mri-bias", "--mixed_precision bf16 --dataloader_num_workers 2"),
        ("metal", "ct-metal", "--mixed_precision fp16 --simulations 2"),
        ("shadow", "shadow", "--mixed_precision fp16"),
        ("shadow", "shadow", "--mixed_precision bf16 --dataloader_num_workers 2 --teacher shadow"),
    ],
)
def test_a_shipped_model_fine_tunes(script, model, flags, tmp_path):
    """fp16 skips its first steps, while it finds the scale for the gradients."""
    common = f"--pretrained_model_name_or_path {model} --keep last --max_train_steps 20 --validation_steps 20"
    python(ROOT / "examples" / f"train_{script}.py", *f"{common} {flags}".split(), "--output_dir", tmp_path)
    tuned = EDARestorationPipeline.from_pretrained(tmp_path)
    assert 0 < (tuned.unet.conv_out.weight - shipped(model).unet.conv_out.weight).abs().max() < 0.01
