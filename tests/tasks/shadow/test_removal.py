import numpy as np
import pytest
import pyvips
import torch
from helpers import SHADOW
from PIL import Image, ImageCms, ImageOps

from eda_diffusers.metrics import psnr
from eda_diffusers.ops.draws import Draws
from eda_diffusers.ops.filters import blur
from eda_diffusers.simulation.pages import printed_page
from eda_diffusers.simulation.samples import sample_photos
from eda_diffusers.simulation.shadows import dappled

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def shade(clean, mask, softness=1.5):
    return (clean * (1 - blur(torch.from_numpy(mask).float(), softness).numpy()[..., None] * (0.55, 0.5, 0.45))).astype(
        "f4"
    )


@pytest.fixture(scope="module")
def gravel():
    return (sample_photos(("gravel",))[0] / 255 * 0.4 + (0.4, 0.35, 0.3)).astype("f4")


@pytest.fixture(scope="module")
def page():
    return (0.08 + 0.75 * printed_page(512, [], Draws(1))[0].permute(1, 2, 0)).numpy()


def band(size, low, high):
    y, x = np.ogrid[:size, :size]
    return (x + 0.3 * y > low * size) & (x + 0.3 * y < high * size)


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("surface", ["gravel", "page"])
def test_a_shadow_is_removed(shadow, gravel, page, surface, given):
    clean = gravel if surface == "gravel" else page
    mask = band(512, 0.4, 0.7)
    shaded = shade(clean, mask)
    [restored], [gain] = shadow(shaded, mask=mask if given else None, return_dict=False)
    assert psnr(restored, clean) > psnr(shaded, clean) + 10
    assert np.median(gain[mask]) == pytest.approx(0.52, abs=0.08) and np.median(gain[~mask]) == pytest.approx(
        1, abs=0.02
    )


def test_a_mask_on_a_bright_surface_darkens_nothing(shadow, gravel):
    mask = band(512, 0.4, 0.7)
    image = shade(gravel, ~mask)
    assert shadow(image, mask=mask).images[0][mask].mean() > 0.99 * image[mask].mean()


def test_a_mask_leaves_other_shadows_alone(shadow, gravel):
    named, other = band(512, 0.2, 0.4), band(512, 0.7, 0.9)
    shaded = shade(gravel, named | other)
    restored = shadow(shaded, mask=Image.fromarray(named).convert("RGB")).images[0]
    np.testing.assert_array_equal(restored[other], shaded[other])
    assert psnr(restored, gravel, named) > psnr(shaded, gravel, named) + 8


def test_a_photo_without_a_shadow_comes_back_as_it_was(shadow, gravel):
    pixels = (gravel * 255).astype("u1")
    np.testing.assert_array_equal(shadow(pixels).images[0], pixels)


def test_a_large_photo_keeps_its_texture_and_gets_no_seam(shadow):
    rng, mask = np.random.default_rng(0), band(1536, 0.4, 0.7)
    clean = (0.7 + 0.015 * rng.normal(size=(1536, 1536, 1)) * np.ones(3)).astype("f4")
    restored = shadow(shade(clean, mask), mask=mask).images[0]
    core = band(1536, 0.45, 0.65)[:, 1:]
    assert np.corrcoef(np.diff(restored, axis=1)[core].ravel(), np.diff(clean, axis=1)[core].ravel())[0, 1] > 0.99
    edge = band(1536, 0.395, 0.405)
    assert np.percentile(np.abs(restored - clean)[edge], 95) < 0.08  # The step itself is 0.35.


@pytest.mark.parametrize(
    ("mode", "result"), [("L", "L"), ("P", "RGB"), ("RGBA", "RGBA"), ("LA", "LA"), ("I;16", "I;16")]
)
def test_pil_modes(shadow, photo, mode, result):
    image = (
        Image.fromarray(photo[..., 1].astype("u2") * 257) if mode == "I;16" else Image.fromarray(photo).convert(mode)
    )
    restored = shadow(image, mask=np.ones(photo.shape[:2], bool)).images[0]
    assert (restored.mode, restored.size) == (result, image.size)


@pytest.mark.parametrize("suffix", [".png", ".TIF"])
def test_depth_alpha_and_profile_survive_a_file(cli, shadow, photo, tmp_path, suffix):
    rng = np.random.default_rng(0)
    deep = np.dstack([photo.astype("u2") * 256, np.zeros(photo.shape[:2], "u2")]) + rng.integers(
        255, size=(*photo.shape[:2], 4), dtype="u2"
    )
    image = pyvips.Image.new_from_array(deep).copy(interpretation="rgb16")
    image.set_type(pyvips.GValue.blob_type, "icc-profile-data", PROFILE)
    source, target = tmp_path / f"a é[1]{suffix}", tmp_path / f"b{suffix}"
    source.write_bytes(image.write_to_buffer(suffix.lower()))
    assert cli("restore", "--model", "shadow", source, "-o", target, "--save-degradation", "--preview") == (0, [])
    saved = pyvips.Image.new_from_file(str(target))
    assert saved.get("icc-profile-data") == PROFILE
    np.testing.assert_array_equal(saved.numpy(), shadow(deep).images[0])
    np.testing.assert_array_equal(saved.numpy()[..., 3], deep[..., 3])
    assert (saved.numpy() != deep).any() and (tmp_path / "b_degradation.tif").exists()


@pytest.mark.parametrize("suffix", [".jpg", ".webp"])
def test_exif_rotation_is_honoured(cli, shadow, photo, tmp_path, suffix):
    exif, source, target = Image.Exif(), tmp_path / f"a{suffix}", tmp_path / f"b{suffix}"
    exif.update({0x0112: 6, 0x010F: "Maker"})
    Image.fromarray(np.rot90(photo)).save(source, exif=exif, quality=98, icc_profile=PROFILE)
    assert cli("restore", "--model", "shadow", source, "-o", target) == (0, [])
    saved, expected = Image.open(target), shadow(Image.open(source)).images[0]
    assert saved.getexif()[0x010F] == "Maker" and saved.info["icc_profile"] == expected.info["icc_profile"] == PROFILE
    assert psnr(ImageOps.exif_transpose(saved), expected, data_range=255) > 40
    assert expected.size == photo.shape[1::-1]


@pytest.mark.parametrize("shape", [(1, 1, 3), (5, 700, 3), (33, 47)])
def test_any_size(shadow, shape):
    pixels = np.random.default_rng(0).integers(255, size=shape, dtype="u1")
    assert shadow(pixels, mask=np.ones(shape[:2], bool)).images[0].shape == shape


def test_bad_photos_are_refused(shadow, photo):
    with pytest.raises(ValueError, match="from 0 to 1"):
        shadow(photo.astype(float))
    with pytest.raises(ValueError, match="the mask is 10×10"):
        shadow(photo, mask=np.ones((10, 10), bool))


@pytest.mark.parametrize("hint", ["click", "stroke", "box"])
def test_a_hint_removes_its_own_shadow_and_no_other(shadow, gravel, hint):
    y, x = np.ogrid[:512, :512]
    named, other = np.hypot(x - 140, (y - 200) / 1.5) < 75, np.hypot(x - 400, y - 380) < 70
    shaded = shade(gravel, named | other)
    hints = {
        "click": {"points": [(140, 200)]},
        "stroke": {"mask": (abs(x - 140) < 4) & (abs(y - 200) < 50)},
        "box": {"mask": (abs(x - 140) < 85) & (abs(y - 200) < 125)},
    }
    restored = shadow(shaded, **hints[hint]).images[0]
    np.testing.assert_array_equal(restored[other], shaded[other])
    assert psnr(restored, gravel, ~other) > psnr(shaded, gravel, ~other) + 10


def test_strength_removes_part_of_the_shadow(shadow, photo):
    whole, half, none = (shadow(photo, strength=strength) for strength in (1, 0.5, 0))
    deep = whole.degradations[0] < 0.7
    assert deep.mean() > 0.1
    assert np.median(np.log(half.degradations[0][deep]) / np.log(whole.degradations[0][deep])) == pytest.approx(
        0.5, abs=0.02
    )
    np.testing.assert_array_equal(none.images[0], photo)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"points": [(9000, 1)]}, "outside"), ({"points": (1, 2)}, "list of"), ({"strength": 2}, "between 0 and 1")],
)
def test_bad_hints_are_refused(shadow, photo, options, message):
    with pytest.raises(ValueError, match=message):
        shadow(photo, **options)


def test_a_page_comes_out_evenly_lit_with_its_picture(shadow, page):
    clean, y = page.copy(), np.linspace(0, 1, 512, dtype="f4")[:, None, None]
    clean[180:300, 150:330] = 0.8 * sample_photos(("coffee",))[0][::2, ::2][:120, :180] / 255
    shaded = shade(clean, band(512, 0.6, 2), softness=25) * (1 - 0.25 * y)
    out = shadow(shaded)
    region = np.zeros((512, 512), bool)
    region[150:370] = True  # The text and the picture. The flat grey panels above and below pass for shadows.
    assert out.reports[0]["is_page"] and psnr(out.images[0], clean, region) > 28 > psnr(shaded, clean, region) + 12
    assert psnr(out.images[0], clean) > psnr(shaded, clean) + 10


def test_a_dark_coat_and_helmet_are_no_shadow(shadow):
    photos = sample_photos(("astronaut", "camera"))
    assert all(shadow(one).reports[0]["relit_share"] < 0.02 for one in photos)


def test_the_command_takes_clicks_and_says_what_it_did(cli, shadow, photo, gravel, tmp_path):
    Image.fromarray(photo).save(tmp_path / "a.png")
    Image.fromarray((gravel * 255).astype("u1")).save(tmp_path / "b.jpg")
    flags = "--point", "250,150", "--strength", "0.8", "--save-mask"
    assert cli(*SHADOW, tmp_path / "a.png", "-o", tmp_path / "c.png", *flags) == (0, [])
    np.testing.assert_array_equal(
        Image.open(tmp_path / "c.png"), shadow(photo, points=[(250, 150)], strength=0.8).images[0]
    )
    assert "of the photo relit" in cli.printed and Image.open(tmp_path / "c_mask.png").getpixel((250, 150)) == 255
    assert cli(*SHADOW, tmp_path / "b.jpg", "-o", tmp_path / "d.jpg") == (0, [])
    assert "no shadow found" in cli.printed and (tmp_path / "d.jpg").read_bytes() == (tmp_path / "b.jpg").read_bytes()


def test_an_exact_mask_is_never_cut_back(shadow, gravel):
    """Not even where it marks something that the selector would not call a shadow."""
    y, x = np.ogrid[:512, :512]
    stain = np.hypot(x - 150, y - 150) < 60
    mask = stain | band(512, 0.7, 0.9)
    image = shade(gravel, mask) * np.where(stain[..., None], np.float32([1, 0.3, 0.3]), 1)
    used = shadow(image, mask=mask, return_masks=True).masks[0] > 0
    assert used[stain].mean() > 0.98 and used[mask].mean() > 0.98


@pytest.mark.parametrize("seed", range(3))
def test_an_outline_around_a_trees_shadow_spares_the_spots_of_sun(shadow, gravel, seed):
    y, x = np.ogrid[:512, :512]
    crown = np.hypot(x - 256, y - 256) < 170
    leaves = dappled(torch.from_numpy(crown).float()[None, None], Draws(seed))[0, 0].numpy()
    shaded = shade(gravel, leaves, softness=4)
    outlined, unaided = (psnr(shadow(shaded, mask=mask).images[0], gravel) for mask in (crown, None))
    assert outlined > unaided - 4 > psnr(shaded, gravel) + 5


def test_an_exact_mask_may_end_at_a_darker_background(shadow, gravel):
    y, x = np.ogrid[:512, :512]
    sign = np.hypot(x - 256, y - 256) < 200
    mask = sign & (x < 220)
    image = (gravel * np.where(sign, 1 - 0.2 * mask, 0.1)[..., None]).astype("f4")
    used = shadow(image, mask=mask, return_masks=True).masks[0] > 0
    assert (used != mask).mean() < 0.003


def test_a_screenshot_keeps_its_dark_panels(shadow):
    screenshot = (255 * printed_page(512, [], Draws(1))[0].permute(1, 2, 0)).numpy()
    screenshot = (screenshot * 255 / np.median(screenshot, (0, 1))).clip(0, 255).astype("u1")
    screenshot[40:150] = (255 - screenshot[40:150]).clip(30) * (0.6, 0.8, 1)
    np.testing.assert_array_equal(shadow(screenshot).images[0], screenshot)
