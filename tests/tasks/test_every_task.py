"""What holds for every task."""

import numpy as np
import pytest
import torch
from helpers import BIASED, BODY, EVEN, shipped
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from eda_diffusers import EDARestorationPipeline, EDAScheduler
from eda_diffusers.bases import SmoothBasis
from eda_diffusers.builtin import TASK_FOLDERS
from eda_diffusers.ops.draws import Draws
from eda_diffusers.simulation.samples import sample_photos
from eda_diffusers.task import Request
from eda_diffusers.tasks.general import PatchTask, PatternTask, ScanTask

SHIPPED = {"BiasFieldTask": "mri-bias", "MetalTask": "ct-metal", "ShadowTask": "shadow"}
GENERAL = {kind.__name__: kind for kind in (PatchTask, PatternTask, ScanTask)}


def untrained(name, output_size):
    torch.manual_seed(0)
    task = GENERAL[name]()
    unet = task.make_unet([8, 8])
    torch.nn.init.normal_(unet.conv_out.weight, std=output_size)
    scheduler = EDAScheduler.for_restoration(*((SmoothBasis(), 0.0) if name == "PatternTask" else ("residual", 10.0)))
    pipeline = EDARestorationPipeline(unet, scheduler, task)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


@pytest.fixture(params=TASK_FOLDERS)
def name(request):
    return request.param


@pytest.fixture
def pipeline(name):
    return shipped(SHIPPED[name]) if name in SHIPPED else untrained(name, 0.01)


@pytest.fixture
def image(name, head, screws, photo):
    scans = {"BiasFieldTask": head.degraded, "MetalTask": screws.degraded, "ScanTask": BIASED[..., 6:9].astype("f4")}
    return scans.get(name, photo / np.float32(255))


def assert_close(a, b, tolerance):
    assert np.abs(a - b).max() <= tolerance * np.ptp(b)


@pytest.mark.parametrize("seed", range(2))
def test_the_result_has_the_inputs_size_and_a_plain_report(pipeline, image, seed):
    draws = Draws(seed)
    crop = image[draws.integer(0, 9) :, : -draws.integer(1, 9)]
    out = pipeline(crop)
    assert out.images[0].shape == crop.shape and out.images[0].dtype == crop.dtype
    assert out.reports[0]["changed"] and not np.array_equal(out.images[0], crop)
    assert all(type(value) in (str, bool, int, float, list) for value in out.reports[0].values())


def test_a_result_does_not_depend_on_the_batch(pipeline, image):
    before = image.copy()
    together = pipeline([image[::-1], image, image[:, :-5]], batch_size=3).images
    assert_close(together[1], pipeline(image).images[0], 1e-3)
    np.testing.assert_array_equal(image, before)


def test_a_saved_pipeline_gives_the_same_result(pipeline, image, tmp_path):
    pipeline.save_pretrained(tmp_path)
    loaded = EDARestorationPipeline.from_pretrained(tmp_path)
    for part in ("unet", "task"):
        torch.testing.assert_close(*(getattr(p, part).state_dict() for p in (loaded, pipeline)), atol=0, rtol=0)
    assert_close(loaded(image).images[0], pipeline(image).images[0], 1e-4)
    assert loaded.card == pipeline.card
    assert not any("pretrained" in file.read_text() for file in tmp_path.rglob("*.json"))


def test_a_clean_input_is_left_alone(name, screws):
    """For a general task, that is so of the model that training starts from."""
    scan = (EVEN + BODY * np.random.default_rng(0).normal(0, 9, BODY.shape)).astype("f4")
    gravel = (sample_photos(("gravel",))[0][:96, :128] / 255 * 0.4 + 0.3).astype("f4")
    clean = {"BiasFieldTask": scan, "ScanTask": scan, "MetalTask": screws.degraded.clip(max=900)}.get(name, gravel)
    pipeline = shipped(SHIPPED[name]) if name in SHIPPED else untrained(name, 0.0)
    assert np.abs(pipeline(clean).images[0] - clean).mean() < (0.005 if name == "BiasFieldTask" else 1e-6) * np.ptp(
        clean
    )


def test_an_ensemble_is_seeded_and_says_how_sure_it_is(pipeline, image):
    single, first, second = (pipeline(image, ensemble_size=size) for size in (1, 3, 3))
    np.testing.assert_array_equal(first.uncertainties[0], second.uncertainties[0])
    assert single.uncertainties is None and first.uncertainties[0].shape == single.degradations[0].shape
    assert first.uncertainties[0].min() >= 0 and first.uncertainties[0].mean() > 0
    assert np.abs(first.images[0] - single.images[0]).mean() < 0.05 * np.ptp(image)


class HostTraffic(TorchDispatchMode):
    """Notes each operation that takes a tensor from the host to the device. On "meta", waiting for one raises."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        given, made = ([x for x in tree_leaves(part) if isinstance(x, torch.Tensor)] for part in (args, result))
        is_copy = "copy" in str(operation)
        if any(x.is_cpu and (x.ndim or is_copy) for x in given) and any(x.is_meta for x in made):
            self.operations.append(str(operation))
        return result


def test_a_step_neither_copies_from_the_host_nor_waits_for_the_device(pipeline, image, tmp_path):
    task, scheduler = pipeline.task, pipeline.scheduler
    options = {option.name: option.default for option in task.options}
    piece = next(task.encode(task.read(image, Request(options=options))))
    pipeline.unet.save_pretrained(tmp_path)
    unet, x = type(pipeline.unet).from_pretrained(tmp_path).to("meta"), piece.state.to("meta")
    condition = task.prepare({key: v.to("meta") if torch.is_tensor(v) else v for key, v in piece.condition.items()})
    scheduler.set_timesteps(3)
    traffic = HostTraffic()
    for t, level in [(t, scheduler.level(t, x)) for t in scheduler.timesteps[:2]]:
        traffic.operations.clear()  # The first step fills caches of constant tables.
        with traffic, torch.no_grad():
            x = scheduler.step(task.predict(unet, x, level, condition), t, x).prev_sample
    assert x.is_meta and x.shape == piece.state.shape and traffic.operations == []
