"""The DINOv2 that `shadow` holds. Tests against the Hub's are skipped where that cannot be had."""

import numpy as np
import pytest
import torch
from helpers import ROOT, python, shipped
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional

from eda_diffusers import EDARestorationPipeline
from eda_diffusers.ops.draws import Draws
from eda_diffusers.ops.filters import resize
from eda_diffusers.simulation.samples import sample_photos
from eda_diffusers.tasks.shadow import backbones
from eda_diffusers.tasks.shadow.backbones import PACKED, SHAPES, Linear, PackedDino, Rounded
from eda_diffusers.tasks.shadow.finder import DinoFinder, normalised
from eda_diffusers.tasks.shadow.packing import folded_layers, round_layer

HUB_ID = "facebook/dinov2-small"


@pytest.fixture(scope="module")
def pixels():
    photo = resize(torch.tensor(sample_photos(("coffee",))[0]).permute(2, 0, 1)[None] / 255, (336, 336))
    return normalised(photo, photo)


@pytest.fixture(scope="module")
def hub_states(pixels):
    try:
        return backbones.HubDino(HUB_ID)(pixels)
    except OSError as error:
        pytest.skip(str(error))


def test_the_folded_layers_compute_what_transformers_does(pixels, hub_states):
    layers = folded_layers(load_file(hf_hub_download(HUB_ID, "model.safetensors")))
    for ours, theirs in zip(backbones.transform(pixels, layers), hub_states, strict=False):
        torch.testing.assert_close(backbones.normed(ours), backbones.normed(theirs), atol=2e-3, rtol=0)


def test_the_shipped_copy_gives_nearly_the_same_features(shadow, pixels, hub_states):
    states = shadow.task.finder.backbone(pixels)
    for layer in PackedDino.read_layers:
        assert functional.cosine_similarity(states[layer], hub_states[layer], dim=2).mean() > 0.85


def test_the_script_keeps_the_features_of_the_photos_that_it_is_given(hub_states, photo, tmp_path):
    """So few photos leave some of the backbone's neurons idle."""
    images = Image.fromarray(photo).resize((224, 224)), Image.fromarray(photo[:, ::-1])
    for index, image in enumerate(images):
        image.save(tmp_path / f"{index}.png")
    script, output = ROOT / "scripts" / "pack_finder.py", tmp_path / "packed"
    python(script, "shadow-large", output, "--photos_dir", tmp_path, "--coarseness", 4e-4)
    packed, exact = EDARestorationPipeline.from_pretrained(output).task.finder, shipped("shadow-large").task.finder
    values = torch.tensor(np.array(images[0])).permute(2, 0, 1)[None] / 255
    ours, theirs = (finder.backbone(normalised(values, values))[backbones.DEPTH] for finder in (packed, exact))
    assert isinstance(packed.backbone, PackedDino) and functional.cosine_similarity(ours, theirs, dim=2).mean() > 0.85
    assert torch.equal(packed.conv_out.weight, exact.conv_out.weight)


def test_errors_that_are_passed_on_cost_less_than_plain_rounding():
    draws = Draws(0)
    inputs = draws.normal(1, 2000, 100) @ (draws.normal(100, 100) * 0.95 ** torch.arange(100)[:, None])
    layer = Linear(draws.normal(30, 100), draws.normal(30))
    targets = functional.linear(inputs, *layer)
    rounded = round_layer(layer, inputs, targets, torch.ones(30))
    steps = rounded.row_steps[:, None] * rounded.column_steps
    plain = Linear((layer.weight / steps).round() * steps, layer.bias)
    ours, theirs = (functional.mse_loss(functional.linear(inputs, *one), targets) for one in (rounded.linear(), plain))
    assert ours < 0.3 * theirs


def random_layers(largest_code):
    generator = torch.Generator().manual_seed(0)
    return {
        name: Rounded(
            torch.randint(-largest_code, largest_code + 1, shape, generator=generator, dtype=torch.int8),
            *(0.1 * torch.rand(size, generator=generator) for size in (*shape, shape[0])),
        )
        for name, shape in SHAPES.items()
    }


def test_stored_layers_come_back_exactly(pixels):
    backbone, layers, crop = PackedDino(), random_layers(1), pixels[..., :56, :84]
    backbone.store(layers)
    expected = backbones.transform(crop, {name: layer.linear() for name, layer in layers.items()})
    torch.testing.assert_close(backbone(crop), expected)


def test_codes_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="round more coarsely"):
        PackedDino().store(random_layers(20))


def test_a_backbone_without_weights_says_so(pixels):
    with pytest.raises(ValueError, match="holds no weights"):
        PackedDino()(pixels)


def test_a_head_finds_the_same_on_a_backbone_with_more_blocks():
    draws, small, large = Draws(0), DinoFinder(PACKED).eval(), DinoFinder(HUB_ID).eval()
    large.take_head(small)
    photo, features = draws.rand(1, 3, 32, 32), draws.normal(1, 4 * backbones.WIDTH, 3, 3)
    large.frozen_features = lambda _: features
    small.frozen_features = lambda _: features[:, : 3 * backbones.WIDTH]
    torch.testing.assert_close(large(photo), small(photo))
