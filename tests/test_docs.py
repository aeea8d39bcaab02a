import re
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from huggingface_hub import ModelCard
from PIL import Image

ROOT = Path(__file__).parents[1]
CARDS = sorted(ROOT.glob("eda_diffusers/pretrained/*/README.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), *CARDS]


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.usefixtures("importable_monai")
@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=name)
def test_snippets_run(page, head, screws, photo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nib.save(nib.Nifti1Image(head.degraded, np.eye(4)), "scan.nii.gz")
    nib.save(nib.Nifti1Image(screws.degraded, np.eye(4)), "ct.nii.gz")
    Image.fromarray(photo).save("photo.jpg")
    Image.fromarray(photo[..., 0] < 90).save("mask.png")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)), {})


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("model", ["mri-bias", "ct-metal", "shadow", "shadow-large", "digits"])
def test_a_shipped_model_is_small_and_has_a_card(model):
    folder = ROOT / "eda_diffusers" / "pretrained" / model
    card = ModelCard.load(folder / "README.md")
    assert card.data.license and card.data.eval_results and "## Training data" in card.text
    assert sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) < 15e6
