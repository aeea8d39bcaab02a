"""Draws training pairs from a library: real ones, and ones with made-up shadows, things and pages."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ...ops.draws import Draws
from ...ops.filters import blur, power, resize
from ...ops.log_domain import from_log, to_log
from ...simulation.floors import patterned
from ...simulation.pages import photograph, printed_page
from ...simulation.shadows import Shadow, dappled, far_side, silhouette, thrown_outline
from ...training.data import random_crop
from .library import STORED_SIDE, Library
from .paper import ink_of

_WIDEST_VIEW, _STRETCH, _TURNED_SHARE = 1.15, 1.15, 0.4
"""A view may be wider than a stored photo's shorter side, since a whole photo is what the model gets in use."""
_IN_SHADOW = 0.35
"""The matte above which a pixel belongs to a made-up shadow's mask."""
_PRINTED_PAGES, _PRINTED_SIDE = 250, 640
_PAGE_ZOOM = 2

_PAIRS_OUTLINE_SHARE, _MARKED_OUTLINE_SHARE = 0.25, 0.5
"""Of outlines: those of a pair's shadow, and of the rest those that are marked in a photo."""
_REAL_MATERIAL_SHARE, _PATTERNED_SHARE = 0.85, 0.2
_PAGE_SURFACE_SHARE, _BARE_SURFACE_SHARE = 0.06, 0.4
_THING_SHARE, _DARK_THING_SHARE = 0.4, 0.5
"""Of made-up shadows: those whose cause stands in the photo; and of such things, the dark ones."""
_OWN_SHADE_SHARE, _OWN_SHADE_SOFTNESS = 0.7, (0.002, 0.03)
"""Of pale things: those whose far side is in shade, with an edge from a box's to a ball's."""
_TREE_SHARE, _TREE_SOFTNESS = 0.25, (0.003, 0.02)
"""Of shadows whose cause is out of view: a tree's, which is soft since its leaves are far from the ground."""
_DAPPLE_MASK_BLURS = (0.0, 0.025)
"""As shares of the photo's side. Some people mark each dapple, and others the whole patch."""
_PALE = 0.3
"""On a darker thing, shade cannot be told from its colour, and a box would learn to bleach it."""

_REAL_PAIR_SHARE = 0.4
"""Real pairs come from a few dozen scenes, which a long run would learn by heart."""
_TWO_SURFACE_SHARE, _SECOND_SURFACE_BRIGHTNESS, _STOPPED_SHARE = 0.3, (0.25, 1.2), 0.4
_SLANTED_SHARE, _SLANTED_DEPTHS = 0.4, (0.5, 1.5)
"""A surface that faces another way gets another share of its light from the sun, and so another depth of shadow."""
_RECOLOURED_SHARE = 0.25
_DEEPENED_SHARE, _DEEPENINGS = 0.4, (0.6, 1.6)

_GAMMAS, _SATURATIONS, _GREY_SHARE = (0.8, 1.3), (0.8, 1.3), 0.03
_EXPOSURES, _BRIGHT_EXPOSURES, _BRIGHT_SHARE = (-0.3, 0.2), (0.2, 0.6), 0.08
"""In the logarithm. A camera that meters the shade lets the sunlit parts burn out."""
_WHITE_BALANCE, _MOST_NOISE = 0.06, 0.006


class Pair(NamedTuple):
    clean: Tensor
    degraded: Tensor
    mask: Tensor


class Page(NamedTuple):
    clean: Tensor
    degraded: Tensor
    ink: Tensor
    on_page: Tensor
    """Where in the photo it lies."""


class Scenes:
    """Every result is a square of `size` pixels, as (1, channels, size, size) from 0 to 1."""

    def __init__(self, library: Library, size: int, seed: int = 0) -> None:
        self.library, self.size, self.shape = library, size, (size, size)
        device = library.photos[0].device
        self._printed = cache(
            lambda index: (255 * printed_page(_PRINTED_SIDE, library.photos, Draws([index, seed, 4], device))).byte()
        )

    def view(self, shelf: list[Tensor], draws: Draws, may_turn: bool = True, least: float = 0.65) -> Tensor:
        """A crop of one of these stored photos, of at least the share `least` of its shorter side."""
        crop, side = draws.choice(shelf), STORED_SIDE * draws.uniform(least, _WIDEST_VIEW)
        for axis in (2, 3):
            length = min(round(side * draws.log_uniform(1 / _STRETCH, _STRETCH)), crop.shape[axis])
            crop = crop.narrow(axis, draws.integer(0, crop.shape[axis] - length), length)
        view = resize(crop / 255, self.shape)
        view = view.flip(3) if draws.chance(0.5) else view
        is_turned = may_turn and draws.chance(_TURNED_SHARE)
        return (view.rot90(draws.integer(1, 3), (2, 3)) if is_turned else view).contiguous()

    def real_pair(self, draws: Draws) -> Pair:
        return Pair(*self.view(draws.choice(self.library.scenes), draws).split(3, dim=1))

    def outline(self, draws: Draws) -> Tensor:
        library = self.library
        if library.scenes and draws.chance(_PAIRS_OUTLINE_SHARE):
            mask = draws.choice(draws.choice(library.scenes))[:, -1:]
            return (blur(self.view([mask], draws), 1.5) > 0.5).float()
        if library.masked + library.objects and draws.chance(_MARKED_OUTLINE_SHARE):
            mask = draws.choice(library.masked + library.objects)[:, -1:]
            return (self.view([mask], draws) > 0.5).float()
        return silhouette(self.shape, draws)

    def region(self, draws: Draws) -> Tensor:
        """An outline with the edge that a lens would give it."""
        return blur(self.outline(draws), 0.6)

    def _material(self, draws: Draws) -> Tensor:
        if self.library.scenes and draws.chance(_REAL_MATERIAL_SHARE):
            return self.view([draws.choice(draws.choice(self.library.scenes))[:, :3]], draws)
        colour = draws.uniform(0.3, 0.9) * (0.12 * draws.normal(1, 3, 1, 1)).exp()
        grain = draws.log_uniform(0.005, 0.12) * draws.smooth(self.shape, draws.log_uniform(1, 8))
        return (colour * (grain + 0.05 * draws.smooth(self.shape, self.size)).exp()).clamp(0, 1)

    def bare_surface(self, draws: Draws) -> Tensor:
        """One that is known to have no shadow."""
        surface = self._material(draws)
        return patterned(surface, self._material(draws), draws) if draws.chance(_PATTERNED_SHARE) else surface

    def any_surface(self, draws: Draws) -> Tensor:
        if draws.chance(_PAGE_SURFACE_SHARE):
            return resize(self._page_view(draws), self.shape)
        return self.bare_surface(draws) if draws.chance(_BARE_SURFACE_SHARE) else self.view(self.library.photos, draws)

    def _page_view(self, draws: Draws) -> Tensor:
        printed = self._printed(draws.integer(0, _PRINTED_PAGES - 1))
        crop = random_crop(printed, round(_PRINTED_SIDE * draws.uniform(0.55, 1)), draws) / 255
        return resize(crop, [_PAGE_ZOOM * self.size] * 2).rot90(draws.choice([0, 0, 1, 2, 3]), (2, 3))

    def page(self, draws: Draws) -> Page:
        """A page in uneven light."""
        table = resize(self._material(draws), [_PAGE_ZOOM * self.size] * 2)
        sharp, shading, on_page = photograph(self._page_view(draws), table, self.outline(draws), draws)
        degraded, shading, on_page = (resize(layer, self.shape) for layer in (sharp, shading, on_page))
        return Page(from_log(to_log(degraded) - shading), degraded, ink_of(sharp, degraded), on_page)

    def with_thing(self, surface: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        """A person, an animal or a thing in front of the surface, often a dark one, and its outline."""
        if self.library.objects:
            thing, outline = self.view(self.library.objects, draws, may_turn=False, least=0.8).split(3, dim=1)
        else:
            thing, outline = self.view(self.library.photos, draws), self.outline(draws)
        thing = darkened(thing, draws) if draws.chance(_DARK_THING_SHARE) else thing
        return surface.lerp(thing, blur(outline, 0.5)), outline

    def under_shadow(self, surface: Tensor, draws: Draws) -> Pair:
        """The shadow is of something out of view."""
        shadow, outline = Shadow.random(draws), self.outline(draws)
        if draws.chance(_TREE_SHARE):
            shadow = replace(shadow, softness=draws.log_uniform(*_TREE_SOFTNESS))
            degraded, matte = shadow.cast(surface, dappled(outline, draws), draws)
            matte = blur(matte, self.size * draws.uniform(*_DAPPLE_MASK_BLURS))
        else:
            degraded, matte = shadow.cast(surface, outline, draws)
        return Pair(surface, degraded, (matte > _IN_SHADOW).float())

    def made_up_pair(self, surface: Tensor, draws: Draws, is_marked: bool = False) -> Pair:
        """The shadow is of something out of view, or of a thing that stands in the photo.

        A thing's own shade counts as shadow only in a photo that `is_marked` by a user.
        """
        if not draws.chance(_THING_SHARE):
            return self.under_shadow(surface, draws)
        clean, thing = self.with_thing(surface, draws)
        shadow, thrown = Shadow.random(draws), thrown_outline(thing, draws)
        shaded, matte = shadow.cast(surface, thrown, draws)
        in_front = blur(thing, 0.5)
        degraded, matte = clean + (shaded - surface) * (1 - in_front), matte * (1 - thing)
        is_pale = (clean.mean(1, keepdim=True) * thing).sum() > _PALE * thing.sum()
        if is_marked and is_pale and draws.chance(_OWN_SHADE_SHARE):
            depth = shadow.depth * draws.uniform(*_SLANTED_DEPTHS)
            shade = replace(shadow, depth=depth, softness=draws.log_uniform(*_OWN_SHADE_SOFTNESS))
            shaded, own_matte = shade.cast(clean, far_side(thing, thrown, draws), draws)
            degraded, matte = degraded + (shaded - clean) * in_front, matte + own_matte * thing
        return Pair(clean, degraded, (matte > _IN_SHADOW).float())

    def pair(self, draws: Draws) -> Pair:
        """For the remover. The photo may hold other shadows, which the mask does not name."""
        is_real = self.library.scenes and draws.chance(_REAL_PAIR_SHARE)
        pair = self.real_pair(draws) if is_real else self.made_up_pair(self.any_surface(draws), draws, is_marked=True)
        if draws.chance(_TWO_SURFACE_SHARE):
            pair = self._with_second_surface(pair, draws)
        clean, degraded, mask = pair
        if draws.chance(_RECOLOURED_SHARE):  # Another surface colour under the same shadow.
            swapped = clean[:, draws.rng.permutation(3).tolist()]
            clean, degraded = swapped, from_log(to_log(degraded) + to_log(swapped) - to_log(clean))
        if is_real and draws.chance(_DEEPENED_SHARE):  # The same shadow, deeper or fainter, and so more or less blue.
            degraded = from_log(to_log(clean).lerp(to_log(degraded), draws.uniform(*_DEEPENINGS)))
        return Pair(*developed(torch.cat([clean, degraded]), draws).split(1), mask)  # type: ignore[call-arg]

    def overmarked(self, draws: Draws) -> tuple[Pair, Tensor]:
        """A pair with a thing before it, and a mask of all the ground, as a tool that selects surfaces would give."""
        clean, degraded, mask = self.pair(draws)
        both, thing = self.with_thing(torch.cat([clean, degraded]), draws)
        clean, degraded = both.split(1)
        return Pair(clean, degraded, mask * (thing < 0.5)), (thing < 0.5).float()

    def _with_second_surface(self, pair: Pair, draws: Draws) -> Pair:
        """The shadow either stops at it, or falls on it too."""
        clean, degraded, mask = pair
        other, region = self.any_surface(draws) * draws.log_uniform(*_SECOND_SURFACE_BRIGHTNESS), self.region(draws)
        if draws.chance(_STOPPED_SHARE):
            return Pair(clean.lerp(other, region), degraded.lerp(other, region), mask * (region < 0.5))
        light = blur(degraded + 0.01, 1.0) / blur(clean + 0.01, 1.0)
        if draws.chance(_SLANTED_SHARE):
            light = power(light, draws.uniform(*_SLANTED_DEPTHS))
        return Pair(clean.lerp(other, region), degraded.lerp(other * light, region), mask)


def darkened(photo: Tensor, draws: Draws) -> Tensor:
    """As black fur or cloth: dark, nearly grey, and with its highlights."""
    greyer = photo.lerp(photo.mean(1, keepdim=True), draws.uniform(0.3, 1))
    return power(greyer, draws.uniform(1, 2)) * draws.uniform(0.15, 0.7)


def developed(photos: Tensor, draws: Draws) -> Tensor:
    """Another camera's tone curve, exposure, white balance and noise, the same for all of the photos."""
    exposure = draws.uniform(*(_BRIGHT_EXPOSURES if draws.chance(_BRIGHT_SHARE) else _EXPOSURES))
    balance = _WHITE_BALANCE * draws.normal(1, 3, 1, 1)
    photos = power(photos.clamp(min=0), draws.log_uniform(*_GAMMAS)) * (exposure + balance).exp()
    grey = photos.mean(1, keepdim=True)
    photos = grey + (photos - grey) * (0 if draws.chance(_GREY_SHARE) else draws.uniform(*_SATURATIONS))
    return (photos + draws.uniform(0, _MOST_NOISE) * draws.normal(1, 1, *photos.shape[2:])).clamp(0, 1)
