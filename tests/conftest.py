import os
from dataclasses import dataclass

import pytest
import torch
from helpers import save, shipped, write_pairs

from eda_diffusers.cli import main
from eda_diffusers.ops.draws import Draws
from eda_diffusers.tasks.bias_field.showcase import biased_head
from eda_diffusers.tasks.metal.showcase import slice_with_screws
from eda_diffusers.tasks.shadow.showcase import shadowed_photo

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def few_validation_cases(monkeypatch):
    """Scoring made-up cases would take most of the time of a run of two steps."""
    monkeypatch.setattr("eda_diffusers.tasks.bias_field.recipe._VALIDATION_SCANS", 2)
    monkeypatch.setattr("eda_diffusers.tasks.metal.recipe._VALIDATION_SLICES", 2)
    monkeypatch.setattr("eda_diffusers.tasks.shadow.validation._MADE_UP_CASES", 1)
    monkeypatch.setattr("eda_diffusers.tasks.shadow.validation._MADE_UP_PAGES", 1)


@pytest.fixture
def importable_monai(monkeypatch):
    """MONAI 1.6 decorates one of its networks with this as it is imported, and torch 2.16 no longer has it."""
    monkeypatch.setattr(torch.jit, "interface", lambda kind: kind, raising=False)


@pytest.fixture
def mri():
    return shipped("mri-bias")


@pytest.fixture
def ct():
    return shipped("ct-metal")


@pytest.fixture
def shadow():
    return shipped("shadow")


@pytest.fixture(scope="session")
def head():
    return biased_head(Draws(5), spacing=2.5)


@pytest.fixture(scope="session")
def screws():
    return slice_with_screws(Draws(5), size=192)


@pytest.fixture(scope="session")
def photo():
    """An 8-bit photo with a shadow."""
    return (shadowed_photo(Draws(0)).degraded.permute(1, 2, 0) * 255).round().to(torch.uint8).numpy()


@pytest.fixture
def scan_file(head, tmp_path):
    return save(head.degraded, tmp_path / "in" / "scan.nii.gz")


@pytest.fixture
def pairs(tmp_path):
    return write_pairs(tmp_path / "pairs")


@dataclass
class Command:
    """Runs the command, and returns its exit status and its error lines. `printed` is the rest of what it said."""

    capsys: object
    printed: str = ""

    def __call__(self, *arguments):
        self.capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        self.printed, errors = self.capsys.readouterr()
        return status, [line for line in errors.splitlines() if line.startswith("eda-diffusers")]


@pytest.fixture
def cli(capsys):
    return Command(capsys)
