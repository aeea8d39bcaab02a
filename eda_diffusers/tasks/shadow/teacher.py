"""Labels photos with the shadows that another model finds in them, for a finder to learn from."""

from collections.abc import Iterator
from itertools import batched

import torch
from torch import Tensor

from ...ops.filters import dilate, resize
from .regions import LIKELY
from .task import ShadowTask

_SIDE, _BATCH = 288, 8
"""Photos are squeezed to one square, so that they can go through in batches."""
_DOUBT_MARGIN = 3


@torch.no_grad()
def taught(teacher: ShadowTask, library: list[Tensor]) -> Iterator[Tensor]:
    """Each stored photo that is no page, with two more layers of bytes: its shadows, and where those are known.

    A region that the teacher suspects but would not remove is unknown, so that its misses are not passed on. A
    photo's fourth layer marks things, which are known to be no shadow.
    """
    for group in batched(library, _BATCH, strict=False):
        photos = torch.cat([resize(stored[:, :3].to(teacher.device) / 255, (_SIDE, _SIDE)) for stored in group])
        found = teacher.find(photos, with_mirror=True)
        for stored, logits, page in zip(group, found.shadow.cpu().split(1), found.page.tolist(), strict=True):
            if page > 0:
                continue
            mask = teacher.sure_shadows(logits)
            is_doubted = dilate(resize(logits, mask.shape[2:]).sigmoid() - mask > LIKELY, _DOUBT_MARGIN)
            mask, doubt = resize(torch.cat([mask, is_doubted], dim=1), stored.shape[2:]).to(stored.device).split(1, 1)
            outside_things = 1 - stored[:, 3:] / 255 if stored.shape[1] > 3 else 1
            labels = torch.cat([mask * outside_things, 1 - doubt * outside_things], dim=1)
            yield torch.cat([stored[:, :3], (255 * labels).round().byte()], dim=1)
