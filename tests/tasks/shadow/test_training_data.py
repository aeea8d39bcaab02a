"""What the shadow networks are taught."""

import pytest
import torch

from eda_diffusers.ops.draws import Draws
from eda_diffusers.ops.filters import dilate, resize
from eda_diffusers.simulation.floors import patterned
from eda_diffusers.tasks.shadow.batches import MaskSource, to_remove
from eda_diffusers.tasks.shadow.library import STORED_SIDE, Library
from eda_diffusers.tasks.shadow.scenes import Scenes
from eda_diffusers.tasks.shadow.teacher import taught


@pytest.fixture
def stored(photo):
    """The cat under a shadow, as a library holds it."""
    return resize(torch.tensor(photo).permute(2, 0, 1)[None].float(), (STORED_SIDE, 384)).byte()


@pytest.mark.parametrize("seed", range(8))
def test_a_pattern_shows_both_of_its_tones_and_stays_in_range(seed):
    floor = patterned(torch.full((1, 3, 64, 80), 0.9), torch.full((1, 3, 64, 80), 0.2), Draws(seed))
    assert floor.shape == (1, 3, 64, 80) and floor.min() >= 0 and floor.max() <= 1
    assert floor.std((2, 3)).max() > 0.03


def test_a_teacher_marks_the_shadow_but_never_a_thing(shadow, stored):
    thing = torch.zeros_like(stored[:, :1])
    thing[:, :, :100] = 255
    plain, with_thing = taught(shadow.task, [stored, torch.cat([stored, thing], dim=1)])
    mask, known = with_thing[0, 3:]
    assert torch.equal(plain[:, :3], stored) and (plain[0, 3, :100] > 127).float().mean() > 0.1
    assert not mask[:100].any() and (known[:100] == 255).all()
    assert (mask[100:].float() - plain[0, 3, 100:]).abs().max() <= 1


def test_what_a_teacher_only_suspects_is_unknown(shadow, stored, monkeypatch):
    [sure] = taught(shadow.task, [stored])
    monkeypatch.setattr(
        shadow.task, "sure_shadows", lambda logits: torch.zeros(1, 1, *(4 * n for n in logits.shape[2:]))
    )
    [unsure] = taught(shadow.task, [stored])
    is_shadow = sure[0, 3] > 127
    assert (sure[0, 4][is_shadow] > 127).float().mean() > 0.9
    assert (unsure[0, 4][is_shadow] < 127).all() and (unsure[0, 4][~dilate(is_shadow, 20)] > 127).float().mean() > 0.9


def test_a_drawn_shadow_is_darker_than_its_clean_photo_where_the_mask_says(stored):
    batch = to_remove(Scenes(Library(photos=[stored]), 64), 24, Draws(0))
    mask, is_page = batch.condition["mask"].float(), batch.condition["source"].flatten() == MaskSource.PAGE
    depth = -batch.noise.float().mean(1, keepdim=True)
    assert is_page.any() and not mask[is_page].any()
    inside, outside = (depth[~is_page][part[~is_page]].mean() for part in (mask > 0.5, dilate(mask, 4) == 0))
    assert inside > 0.3 and abs(outside) < 0.03
