"""What the shadow networks are taught."""

import pytest
import torch

from eda_diffusers.ops.draws import Draws
from eda_diffusers.ops.filters import dilate, erode, resize
from eda_diffusers.simulation.floors import patterned
from eda_diffusers.simulation.shadows import dappled, far_side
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


@pytest.mark.parametrize("seed", range(8))
def test_a_things_shaded_side_faces_its_shadow(seed):
    thing = torch.zeros(1, 1, 64, 64)
    thing[..., 24:40, 16:32] = 1
    shaded = far_side(thing, thing.roll(24, 3), Draws(seed)) * thing
    assert shaded[..., 31].sum() > shaded[..., 16].sum() + 4


@pytest.mark.parametrize("seed", range(8))
def test_a_crown_has_gaps_and_stays_near_its_outline(seed):
    outline = torch.zeros(1, 1, 128, 128)
    outline[..., :64] = 1
    crown = dappled(outline, Draws(seed))
    assert 0.45 < crown[..., :64].mean() < 1 and not crown[..., 84:].any()


def scenes_with_a_disc(brightness):
    """Their one thing is grey."""
    places = torch.arange(STORED_SIDE) - STORED_SIDE / 2
    disc = (places[:, None].hypot(places) < 60).expand(1, 1, -1, -1)
    grey = torch.full((1, 3, STORED_SIDE, STORED_SIDE), brightness)
    return Scenes(Library(photos=[grey.byte()], objects=[torch.cat([grey, 255 * disc], dim=1).byte()]), 64)


@pytest.mark.parametrize(
    ("brightness", "is_marked", "is_shaded"), [(220, True, True), (220, False, False), (40, True, False)]
)
def test_only_a_pale_thing_that_a_user_marks_has_shade_of_its_own(brightness, is_marked, is_shaded, monkeypatch):
    monkeypatch.setattr("eda_diffusers.tasks.shadow.scenes._THING_SHARE", 1)
    scenes, white = scenes_with_a_disc(brightness), torch.ones(1, 3, 64, 64)
    pairs = [scenes.made_up_pair(white, Draws(seed), is_marked) for seed in range(12)]
    assert any(pair.mask[erode(pair.clean[:, :1] < 0.95, 2)].any() for pair in pairs) == is_shaded


@pytest.mark.parametrize("seed", range(4))
def test_a_mask_of_all_the_ground_holds_the_shadow_and_lit_ground(seed):
    pair, hint = scenes_with_a_disc(220).overmarked(Draws(seed))
    assert (pair.mask <= hint).all() and pair.mask.sum() < hint.sum() < hint.numel()
    on_thing = erode(hint == 0, 2).expand_as(pair.clean)
    torch.testing.assert_close(pair.degraded[on_thing], pair.clean[on_thing], atol=1e-3, rtol=0)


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
