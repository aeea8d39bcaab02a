"""Stacks training photos for each part of a shadow model. No network is needed, so other processes can do it.

Images are in half precision, since they are many and may have to be copied to a GPU.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from ...ops.draws import Draws
from ...ops.log_domain import to_log
from ...simulation.hints import random_hint, roughen
from ...training.recipe import Batch
from .labelled import Labels
from .scenes import Scenes
from .selector import click_at

_PAGE_SHARE = 0.15
"""Pages are few, since each takes as long to make as five photos."""
_OVERMARKED_SHARE = 0.06
"""Of the remover's photos. Without them, it takes the contrast at any marked outline for a shadow's depth."""
_UNAIDED_SHARE = 0.25
"""Of the selector's photos: those without a hint, where it is to complete what the finder finds."""


class MaskSource(IntEnum):
    """Where the remover's mask comes from. It learns to live with the other parts' mistakes."""

    EXACT = 0
    ROUGH = 1
    FOUND = 2
    SELECTED = 3
    PAGE = 4
    """A page has no mask."""


_MASK_SOURCES = (MaskSource.EXACT, MaskSource.ROUGH, MaskSource.FOUND, MaskSource.SELECTED, MaskSource.SELECTED)


class ToFind(NamedTuple):
    photo: Tensor
    mask: Tensor
    known: Tensor
    is_page: Tensor


class ToSelect(NamedTuple):
    photo: Tensor
    marked: Tensor
    """A click that marks nothing stands for no hint."""
    meant: Tensor
    is_click: Tensor


@dataclass
class ShadowBatch(Batch):
    """The remover's photos as drawn, and those of the other parts. The recipe finishes them on the training device.

    `noise` is the whole difference of a pair's logarithms, and `weight` is 1 where that counts. `condition` has the
    true `mask`, the `hint` that a user gives, each photo's `source` of a mask, and a page's `ink`.
    """

    to_find: ToFind | None = None
    to_select: ToSelect | None = None


def _stacked(rows: Sequence[Sequence[Tensor | int]], draws: Draws) -> list[Tensor]:
    """Each column as one tensor: images along their first axis, and plain values as (rows, 1, 1, 1)."""
    return [
        torch.cat([image.half() for image in column])
        if isinstance(column[0], Tensor)
        else torch.tensor(column, device=draws.device).view(-1, 1, 1, 1)
        for column in zip(*rows, strict=True)
    ]


def to_find(labels: Labels, count: int, draws: Draws) -> ToFind:
    return ToFind(*_stacked([labels.any(draws) for _ in range(count)], draws))


def to_select(labels: Labels, count: int, draws: Draws) -> ToSelect:
    rows: list[tuple[Tensor | int, ...]] = []
    for _ in range(count):
        is_unaided = draws.chance(_UNAIDED_SHARE)
        view = labels.shadowed(draws, is_marked=not is_unaided)
        if is_unaided:
            rows.append((view.photo, labels.nowhere, view.mask, True))
            continue
        meant, marked, click = random_hint(view.mask, draws)
        rows.append((view.photo, marked if click is None else click_at(*click, view.photo), meant, click is not None))
    return ToSelect(*_stacked(rows, draws))


def to_remove(scenes: Scenes, count: int, draws: Draws) -> ShadowBatch:
    rows = [_page(scenes, draws) if draws.chance(_PAGE_SHARE) else _photo(scenes, draws) for _ in range(count)]
    clean, residual, counted, *condition = _stacked(rows, draws)
    return ShadowBatch(clean, residual, dict(zip(("mask", "hint", "source", "ink"), condition, strict=True)), counted)


def _page(scenes: Scenes, draws: Draws) -> tuple[Tensor | int, ...]:
    page = scenes.page(draws)
    clean, no_mask = to_log(page.clean), torch.zeros_like(page.on_page)
    return clean, to_log(page.degraded) - clean, page.on_page, no_mask, no_mask, MaskSource.PAGE, page.ink


def _hint(mask: Tensor, source: MaskSource, draws: Draws) -> Tensor:
    if source == MaskSource.ROUGH:
        return roughen(mask, draws)
    return random_hint(mask, draws, whole=True).marked if source == MaskSource.SELECTED else mask


def _photo(scenes: Scenes, draws: Draws) -> tuple[Tensor | int, ...]:
    if draws.chance(_OVERMARKED_SHARE):
        source, (pair, hint) = MaskSource.ROUGH, scenes.overmarked(draws)
    else:
        pair = scenes.pair(draws)
        source = draws.choice(_MASK_SOURCES) if pair.mask.any() else MaskSource.EXACT
        hint = _hint(pair.mask, source, draws)
    clean = to_log(pair.clean)
    return clean, to_log(pair.degraded) - clean, torch.ones_like(hint), pair.mask, hint, source, torch.zeros_like(clean)
