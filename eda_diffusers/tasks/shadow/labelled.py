"""Draws photos with their shadows marked, for the finder and the selector.

Each share is of the draws that the kinds before it in its function have left.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ...ops.draws import Draws
from ...ops.filters import blur, dilate, power
from .scenes import Scenes, darkened, developed

_PAGE_SHARE, _REAL_PAGE_SHARE = 0.08, 0.5
_SCREENED_SHARE, _DIMMED_SHARE, _DIMMING_POWERS = 0.16, 0.25, (1.2, 2.2)
_TAUGHT_SHARE = 0.4
_SHADOWED_SHARE = 0.64
_MARKED_THING_SHARE = 0.6
_UNSCREENED_SHARE = 0.2
_DARK_BACKDROP_SHARE, _DARK_BACKDROPS, _THING_SHARE = 0.35, (0.02, 0.4), 0.7
"""Of photos that are made up, and have no shadow."""

_MASKED_SHARE, _PAIRED_SHARE, _BUSY_SHARE = 0.4, 0.4, 0.4
"""Of shadowed photos: those with a real mask, those of a real pair, and those made up on a screened photo."""
_CUT_OFF_SHARE, _BACKGROUNDS = 0.15, (0.1, 1.0)
"""Of shadows: those that end with their surface, before a background that may be darker than they are."""

_NEARLY_UNSHADOWED = 0.02
"""The share of a photo that its own shadows may cover, for it to be given another."""
_OVERSHADOWED_SHARE = 0.2
"""Of such photos: those that get a shadow across their things, so that a thing is not always taken to be lit."""


class Labelled(NamedTuple):
    photo: Tensor
    mask: Tensor
    known: Tensor
    """Where the mask can be believed."""
    is_page: bool = False


class Labels:
    """Results have the size of `scenes`' own."""

    def __init__(self, scenes: Scenes) -> None:
        self.scenes, self.library = scenes, scenes.library
        self.taught: list[Tensor] = []
        """Photos with a teacher's masks."""
        self.nowhere = torch.zeros(1, 1, scenes.size, scenes.size, device=self.library.photos[0].device)
        self.everywhere = 1 + self.nowhere

    def any(self, draws: Draws) -> Labelled:
        """For the finder."""
        view = self._of_any_kind(draws)
        is_free = not view.is_page and view.mask.mean() < _NEARLY_UNSHADOWED
        return self._overshadowed(view, draws) if is_free and draws.chance(_OVERSHADOWED_SHARE) else view

    def shadowed(self, draws: Draws, is_marked: bool = False) -> Labelled:
        """A photo with a mask of all its shadows. `is_marked` is as for `Scenes.made_up_pair`."""
        scenes, library = self.scenes, self.library
        if library.masked and draws.chance(_MASKED_SHARE):
            photo, mask = scenes.view(library.masked, draws, may_turn=False).split(3, dim=1)
        elif library.scenes and draws.chance(_PAIRED_SHARE):
            _, photo, mask = scenes.real_pair(draws)
        else:
            is_busy = library.shadowless and draws.chance(_BUSY_SHARE)
            surface = scenes.view(library.shadowless, draws) if is_busy else scenes.bare_surface(draws)
            _, photo, mask = scenes.made_up_pair(surface, draws, is_marked)
        if draws.chance(_CUT_OFF_SHARE):
            region = scenes.region(draws)
            photo = photo.lerp(scenes.bare_surface(draws) * draws.log_uniform(*_BACKGROUNDS), region)
            mask = mask * (region < 0.5)
        return Labelled(developed(photo, draws), mask, self.everywhere)

    def _of_any_kind(self, draws: Draws) -> Labelled:
        scenes, library = self.scenes, self.library
        if draws.chance(_PAGE_SHARE):
            is_real = library.pages and draws.chance(_REAL_PAGE_SHARE)
            photo = scenes.view(library.pages, draws) if is_real else scenes.page(draws).degraded
            return Labelled(developed(photo, draws), self.nowhere, self.nowhere, is_page=True)
        if library.shadowless and draws.chance(_SCREENED_SHARE):
            return self._screened(draws)
        if self.taught and draws.chance(_TAUGHT_SHARE):
            photo, mask, known = scenes.view(self.taught, draws, may_turn=False).split([3, 1, 1], dim=1)
            return Labelled(developed(photo, draws), mask, known)
        if draws.chance(_SHADOWED_SHARE):
            return self.shadowed(draws)
        if library.objects and draws.chance(_MARKED_THING_SHARE):
            return self._marked_thing(draws)
        if draws.chance(_UNSCREENED_SHARE):  # Nothing is known of it, apart from the shadow that it is given.
            photo = developed(scenes.view(library.photos, draws), draws)
            return self._overshadowed(Labelled(photo, self.nowhere, self.nowhere), draws)
        return self._made_up_without_shadow(draws)

    def _screened(self, draws: Draws) -> Labelled:
        """A photo without shadows, as it is or darker."""
        photo = self.scenes.view(self.library.shadowless, draws, may_turn=False, least=0.5)
        if draws.chance(_DIMMED_SHARE):
            photo = power(photo, draws.uniform(*_DIMMING_POWERS))
        return Labelled(developed(photo, draws), self.nowhere, self.everywhere)

    def _marked_thing(self, draws: Draws) -> Labelled:
        """The thing is no shadow, however dark it is made. Its background may hold some."""
        photo, thing = self.scenes.view(self.library.objects, draws, may_turn=False, least=0.4).split(3, dim=1)
        photo = photo.lerp(darkened(photo, draws), blur(thing, 0.7)) if draws.chance(0.5) else photo
        return Labelled(developed(photo, draws), self.nowhere, (blur(thing, 1.0) > 0.9).float())

    def _made_up_without_shadow(self, draws: Draws) -> Labelled:
        photo = self.scenes.bare_surface(draws)
        if draws.chance(_DARK_BACKDROP_SHARE):
            photo = photo * draws.log_uniform(*_DARK_BACKDROPS)
        if draws.chance(_THING_SHARE):
            photo, _ = self.scenes.with_thing(photo, draws)
        return Labelled(developed(photo, draws), self.nowhere, self.everywhere)

    def _overshadowed(self, view: Labelled, draws: Draws) -> Labelled:
        """Under a made-up shadow. Without these, a finder learns that things and busy pictures are never in one."""
        _, photo, mask = self.scenes.under_shadow(view.photo, draws)
        return Labelled(photo, view.mask.maximum(mask), view.known.maximum(dilate(mask, 3)))
