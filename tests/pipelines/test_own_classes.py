"""Subclasses in a user's own file save and load again, and a model folder cannot import one."""

import json
from dataclasses import dataclass

import pytest
import torch

from eda_diffusers import EDARestorationPipeline, EDAScheduler
from eda_diffusers.bases import SmoothBasis
from eda_diffusers.tasks import general


class DoubledBasis(SmoothBasis):
    def combine(self, weights, shape, residual=None):
        return 2 * super().combine(weights, shape, residual)


@dataclass(frozen=True)
class ShiftedBasis(SmoothBasis):
    shift: tuple = (0, 0)


class PatchTask(general.PatchTask):
    """It has a built-in task's name."""

    def __init__(self, note="none"):
        super().__init__(channels=1)


@pytest.mark.parametrize("basis", [DoubledBasis(order=3), ShiftedBasis(shift=(1, 2))])
def test_a_subclass_does_not_reload_as_its_parent(basis, tmp_path):
    task = PatchTask("mine")
    EDARestorationPipeline(task.make_unet([8]), EDAScheduler.for_restoration(basis, 0), task).save_pretrained(tmp_path)
    loaded = EDARestorationPipeline.from_pretrained(tmp_path)
    assert loaded.scheduler.basis == basis and type(loaded.task) is PatchTask and loaded.task.config.note == "mine"
    assert loaded(torch.rand(20, 20)).images[0].shape == (20, 20)


def test_a_basis_whose_settings_would_be_lost_is_refused():
    class Forgetful(SmoothBasis):
        width: float = 2.0

    with pytest.raises(TypeError, match="frozen dataclass, or width"):
        EDAScheduler(basis=Forgetful())


@pytest.mark.parametrize(("part", "name"), [("task", "MetalTask"), ("unet", "UNet2DModel"), ("task", "Unknown")])
def test_a_class_that_is_not_imported_is_named_and_never_imported(mri, tmp_path, monkeypatch, part, name):
    mri.save_pretrained(tmp_path)
    (tmp_path / "theirs.py").write_text("raise AssertionError('this was imported')")
    monkeypatch.syspath_prepend(tmp_path)
    index = json.loads((tmp_path / "model_index.json").read_text())
    (tmp_path / "model_index.json").write_text(json.dumps(index | {part: ["theirs", name]}))
    with pytest.raises(ValueError, match=f"{name} from theirs: import"):
        EDARestorationPipeline.from_pretrained(tmp_path)


def test_a_network_with_other_channels_is_refused(mri, ct):
    with pytest.raises(ValueError, match="channels in and out"):
        EDARestorationPipeline(ct.unet, mri.scheduler, mri.task)
