"""Draws training photos from a library: real ones, and ones with made-up shadows, things and pages."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ...ops.draws import Draws
from ...ops.filters import blur, dilate, resize
from ...ops.log_domain import from_log, to_log
from ...simulation.pages import photograph, printed_page
from ...simulation.shadows import Shadow, silhouette, thrown_outline
from ...training.data import random_crop
from .library import STORED_SIDE, Library
from .paper import ink_of

_NEARLY_UNSHADOWED = 0.02
"""The share of a photo that its own shadows may cover, for it to be given another."""
_OVERSHADOWED_SHARE = 0.2
"""Of such photos: those that get a shadow across their things, so that a thing is not always taken to be lit."""
_IN_SHADOW = 0.35
"""The matte above which a pixel belongs to a made-up shadow's mask."""
_PRINTED_PAGES, _PRINTED_SIDE = 250, 640
_PAGE_ZOOM = 2


class Pair(NamedTuple):
    clean: Tensor
    degraded: Tensor
    mask: Tensor
    ink: Tensor | None = None
    """For a page."""


class Labelled(NamedTuple):
    """A photo for the finder or the selector."""

    photo: Tensor
    mask: Tensor
    known: Tensor
    """Where the mask can be believed."""
    is_page: bool = False


class Scenes:
    """Every result is a square of `size` pixels, as (1, channels, size, size) from 0 to 1."""

    def __init__(self, library: Library, size: int, seed: int = 0) -> None:
        self.library, self.size = library, size
        self.taught: list[Tensor] = []
        """Photos with a teacher's masks."""
        device = library.photos[0].device
        self._printed = cache(
            lambda index: (255 * printed_page(_PRINTED_SIDE, library.photos, Draws([index, seed, 4], device))).byte()
        )

    def view(self, stored: Tensor, draws: Draws, may_turn: bool = True, least: float = 0.6) -> Tensor:
        crop = random_crop(stored, round(STORED_SIDE * draws.uniform(least, 1)), draws)
        view = resize(crop / 255, (self.size, self.size))
        view = view.flip(3) if draws.chance(0.5) else view
        return (view.rot90(draws.integer(1, 3), (2, 3)) if may_turn and draws.chance(0.4) else view).contiguous()

    def real_pair(self, draws: Draws) -> Pair:
        return Pair(*self.view(draws.choice(draws.choice(self.library.scenes)), draws).split(3, dim=1))

    def outline(self, draws: Draws) -> Tensor:
        library = self.library
        if library.scenes and draws.chance(0.25):
            return (blur(self.real_pair(draws).mask, 1.5) > 0.5).float()
        if library.masked + library.objects and draws.chance(0.5):
            return (self.view(draws.choice(library.masked + library.objects), draws)[:, 3:] > 0.5).float()
        return silhouette([self.size] * 2, draws)

    def bare_surface(self, draws: Draws) -> Tensor:
        """One that is known to have no shadow."""
        if self.library.scenes and draws.chance(0.85):
            return self.real_pair(draws).clean
        shape = (self.size, self.size)
        colour = draws.uniform(0.3, 0.9) * (0.12 * draws.normal(1, 3, 1, 1)).exp()
        grain = draws.log_uniform(0.005, 0.12) * draws.smooth(shape, draws.log_uniform(1, 8))
        return (colour * (grain + 0.05 * draws.smooth(shape, self.size)).exp()).clamp(0, 1)

    def any_surface(self, draws: Draws) -> Tensor:
        if draws.chance(0.08):
            return resize(self.page_view(draws), (self.size, self.size))
        return self.bare_surface(draws) if draws.chance(0.45) else self.view(draws.choice(self.library.photos), draws)

    def page_view(self, draws: Draws) -> Tensor:
        printed = self._printed(draws.integer(0, _PRINTED_PAGES - 1))
        crop = random_crop(printed, round(_PRINTED_SIDE * draws.uniform(0.55, 1)), draws) / 255
        return resize(crop, [_PAGE_ZOOM * self.size] * 2).rot90(draws.choice([0, 0, 1, 2, 3]), (2, 3))

    def page(self, draws: Draws) -> tuple[Pair, Tensor]:
        """A page in uneven light, and where in the photo it lies."""
        table = resize(self.bare_surface(draws), [_PAGE_ZOOM * self.size] * 2)
        sharp, shading, on_page = photograph(self.page_view(draws), table, self.outline(draws), draws)
        degraded, shading, on_page = (resize(layer, (self.size, self.size)) for layer in (sharp, shading, on_page))
        clean = from_log(to_log(degraded) - shading)
        return Pair(clean, degraded, torch.zeros_like(on_page), ink_of(sharp, degraded)), on_page

    def with_thing(self, surface: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        """A person, an animal or a thing in front of the surface, often a dark one, and its outline."""
        if self.library.objects:
            thing, outline = self.view(draws.choice(self.library.objects), draws, False, 0.8).split(3, dim=1)
        else:
            thing, outline = self.view(draws.choice(self.library.photos), draws), self.outline(draws)
        return surface.lerp(_darkened(thing, draws) if draws.chance(0.5) else thing, blur(outline, 0.5)), outline

    def made_up_pair(self, surface: Tensor, draws: Draws) -> Pair:
        """The shadow is of something out of view, or of a thing that stands in the photo."""
        if draws.chance(0.4):
            clean, thing = self.with_thing(surface, draws)
            shaded, matte = Shadow.random(draws).cast(surface, thrown_outline(thing, draws), draws)
            degraded, matte = clean + (shaded - surface) * (1 - blur(thing, 0.5)), matte * (1 - thing)
        else:
            clean = surface
            degraded, matte = Shadow.random(draws).cast(surface, self.outline(draws), draws)
        return Pair(clean, degraded, (matte > _IN_SHADOW).float())

    def pair(self, draws: Draws) -> Pair:
        """For the remover. The photo may hold other shadows, which the mask does not name."""
        is_real = self.library.scenes and draws.chance(0.5)
        clean, degraded, mask, _ = (
            self.real_pair(draws) if is_real else self.made_up_pair(self.any_surface(draws), draws)
        )
        both = torch.cat([clean, degraded])
        if draws.chance(0.3):  # Another surface, which the shadow either stops at or falls on too.
            other, region = self.any_surface(draws) * draws.log_uniform(0.25, 1.2), blur(self.outline(draws), 0.6)
            if draws.chance(0.4):
                both, mask = both.lerp(other, region), mask * (region < 0.5)
            else:
                both = both.lerp(other * blur(both + 0.01, 1.0) / blur(clean + 0.01, 1.0), region)
        if draws.chance(0.2):  # Another surface colour under the same shadow.
            swapped = both[:1, draws.rng.permutation(3).tolist()]
            both = from_log(to_log(both) + to_log(swapped) - to_log(both[:1])).clamp(min=0)
        if is_real and draws.chance(0.3):  # The same shadow, deeper or fainter, and so more or less blue.
            both[1:] = from_log(to_log(both[:1]).lerp(to_log(both[1:]), draws.uniform(0.6, 1.6))).clamp(min=0)
        clean, degraded = _developed(both, draws).split(1)
        return Pair(clean, degraded, mask)

    def shadowed(self, draws: Draws) -> Labelled:
        """A photo whose shadows are all marked."""
        library = self.library
        if library.masked and draws.chance(0.5):
            photo, mask = self.view(draws.choice(library.masked), draws, False).split(3, dim=1)
        elif library.scenes and draws.chance(0.45):
            _, photo, mask, _ = self.real_pair(draws)
        else:
            is_busy = library.shadowless and draws.chance(0.5)
            surface = self.view(draws.choice(library.shadowless), draws) if is_busy else self.bare_surface(draws)
            _, photo, mask, _ = self.made_up_pair(surface, draws)
        if draws.chance(0.15):  # The shadow ends with its surface, before a background that may be darker than it.
            region = blur(self.outline(draws), 0.6)
            photo = photo.lerp(self.bare_surface(draws) * draws.log_uniform(0.1, 1), region)
            mask = mask * (region < 0.5)
        return Labelled(_developed(photo, draws), mask, torch.ones_like(mask))

    def _screened(self, draws: Draws) -> Labelled:
        """A photo without shadows, as it is or darker."""
        photo = self.view(draws.choice(self.library.shadowless), draws, False, 0.5)
        mask = torch.zeros_like(photo[:, :1])
        if draws.chance(0.25):
            photo = photo ** draws.uniform(1.2, 2.2)
        return Labelled(_developed(photo, draws), mask, torch.ones_like(mask))

    def labelled(self, draws: Draws) -> Labelled:
        """For the finder."""
        view = self._of_any_kind(draws)
        is_free = not view.is_page and view.mask.mean() < _NEARLY_UNSHADOWED
        return self._overshadowed(view, draws) if is_free and draws.chance(_OVERSHADOWED_SHARE) else view

    def _overshadowed(self, view: Labelled, draws: Draws) -> Labelled:
        """Under a made-up shadow. Without these, a finder learns that things and busy pictures are never in one."""
        photo, matte = Shadow.random(draws).cast(view.photo, self.outline(draws), draws)
        mask = (matte > _IN_SHADOW).float()
        return Labelled(photo, view.mask.maximum(mask), view.known.maximum(dilate(mask, 3)))

    def _of_any_kind(self, draws: Draws) -> Labelled:
        """Nothing is known of the unmarked part of a photo that nobody has screened."""
        library, nothing = self.library, torch.zeros(1, 1, self.size, self.size, device=draws.device)
        if draws.chance(0.08):
            is_real = library.pages and draws.chance(0.5)
            photo = self.view(draws.choice(library.pages), draws) if is_real else self.page(draws)[0].degraded
            return Labelled(_developed(photo, draws), nothing, nothing, is_page=True)
        if library.shadowless and draws.chance(0.16):
            return self._screened(draws)
        if self.taught and draws.chance(0.36):
            photo, mask = self.view(draws.choice(self.taught), draws, False, 0.7).split(3, dim=1)
            return Labelled(_developed(photo, draws), mask, 1 + nothing)
        if draws.chance(0.64):
            return self.shadowed(draws)
        if library.objects and draws.chance(0.6):
            photo, thing = self.view(draws.choice(library.objects), draws, False, 0.4).split(3, dim=1)
            photo = photo.lerp(_darkened(photo, draws), blur(thing, 0.7)) if draws.chance(0.5) else photo
            return Labelled(_developed(photo, draws), nothing, (blur(thing, 1.0) > 0.9).float())
        if draws.chance(0.2):
            photo = self.view(draws.choice(library.photos), draws)
            return self._overshadowed(Labelled(_developed(photo, draws), nothing, nothing), draws)
        backdrop = self.bare_surface(draws) * (draws.log_uniform(0.02, 0.4) if draws.chance(0.35) else 1)
        photo = self.with_thing(backdrop, draws)[0] if draws.chance(0.7) else backdrop
        return Labelled(_developed(photo, draws), nothing, 1 + nothing)


def _darkened(photo: Tensor, draws: Draws) -> Tensor:
    """As black fur or cloth: dark, nearly grey, and with its highlights."""
    greyer = photo.lerp(photo.mean(1, keepdim=True), draws.uniform(0.3, 1))
    return greyer ** draws.uniform(1, 2) * draws.uniform(0.15, 0.7)


def _developed(photos: Tensor, draws: Draws) -> Tensor:
    """Another camera's tone curve, exposure, white balance and noise, the same for all of the photos."""
    balance = 0.05 * draws.normal(1, 3, 1, 1) + draws.uniform(-0.25, 0.2)
    photos = photos.clamp(min=0) ** draws.log_uniform(0.8, 1.3) * balance.exp()
    grey = photos.mean(1, keepdim=True)
    photos = grey + (photos - grey) * (0 if draws.chance(0.03) else draws.uniform(0.8, 1.3))
    return (photos + draws.uniform(0, 0.006) * draws.normal(1, 1, *photos.shape[2:])).clamp(0, 1)
