"""Shadow removal: the paper's Case 2, in the log domain, on a small copy of the photo."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from diffusers import UNet2DModel
from diffusers.configuration_utils import register_to_config
from torch import Tensor

from ..filters import blur, dilate, resize
from ..io.photo import Photo
from ..scheduler import EDAScheduler
from .base import Condition, Piece, Task, make_unet, run_unet
from .relight import relight, shrink, to_log
from .shadow_finder import ShadowFinder

_FOLD = 4
_MULTIPLE = 32


@dataclass
class Scene:
    photo: Photo
    small: Tensor
    """RGB from 0 to 1, at the working size."""
    mask: Tensor | None


class ShadowTask(Task):
    """A mask, given or found, says where. The UNet says how much, and that gain relights the full-size photo."""

    medium = "photo"
    output_types = ("np", "pt", "pil")

    @register_to_config
    def __init__(self, size: int = 256, reach: int = 9, sure: float = 0.9, least_area: float = 0.004) -> None:
        """`size`² is the working area, and `reach` how many of its pixels a shadow may run past its mask.

        A found region counts as a shadow if `least_area` of the photo in it has a probability over `sure`.
        """
        super().__init__()
        self.finder = ShadowFinder()

    def make_unet(self, widths: Sequence[int]) -> UNet2DModel:
        return make_unet(5, 3, widths, _FOLD, sample_size=self.config.size // _FOLD)

    def read(self, image: Any, mask: Any, spacing: Sequence[float] | None) -> Scene:
        photo = Photo.of(image)
        photo.check_range()
        height, width = photo.pixels.shape[:2]
        scale = self.config.size / (height * width) ** 0.5
        size = [_MULTIPLE * min(max(round(n * scale / _MULTIPLE), 1), 32) for n in (height, width)]
        small = shrink(photo, size).expand(1, 3, *size).to(self.device)
        if mask is None:
            return Scene(photo, small, None)
        region = Photo.of(photo.align_mask(mask).view("u1") * 255)
        return Scene(photo, small, shrink(region, size).to(self.device))

    def find(self, photo: Tensor) -> Tensor:
        """Each pixel's probability of shadow, with the regions that the finder is unsure of left out."""
        from scipy import ndimage

        first, mirrored = self.finder(torch.cat([photo, photo.flip(3)])).split(1)
        chance = resize((first + mirrored.flip(3)) / 2, photo.shape[2:]).sigmoid()
        values = chance[0, 0].cpu().numpy()
        regions, count = ndimage.label(values > 0.3)
        enough = (
            ndimage.sum_labels(values > self.config.sure, regions, range(count + 1))
            > self.config.least_area * values.size
        )
        return chance * dilate(torch.from_numpy(enough[regions]).to(chance)[None, None], 2)

    def conditions(self, mask: Tensor, given: Tensor) -> Condition:
        """`given` says, for each photo, whether its mask came from the user. Nothing changes outside `support`."""
        reach = self.config.reach
        support = (blur(dilate((mask > 0.3).float(), reach), reach / 4) * 1.04 - 0.02).clamp(0, 1)
        return {"mask": mask, "given": given.view(-1, 1, 1, 1).expand_as(mask).to(mask), "support": support}

    def encode(self, subject: Scene) -> Iterator[Piece]:
        mask = self.find(subject.small) if subject.mask is None else subject.mask
        condition = self.conditions(mask, torch.tensor(subject.mask is not None))
        if condition["support"].any():
            yield Piece(to_log(subject.small), condition)

    def predict(self, unet: UNet2DModel, scheduler: EDAScheduler, x: Tensor, t: Tensor, condition: Condition) -> Tensor:
        inputs = torch.cat(
            [1.5 * (x - x.mean((1, 2, 3), keepdim=True)), 2 * condition["mask"] - 1, condition["given"]], 1
        )
        return run_unet(unet, inputs, t, _FOLD) * condition["support"]

    def decode(self, subject: Scene, states: list[Tensor], output_type: str | None, maker: str) -> tuple[Any, Any]:
        small = subject.small.cpu()
        log_gain = states[0].cpu() - to_log(small) if states else torch.zeros_like(small)
        pixels, gain = relight(subject.photo, small, log_gain)
        return subject.photo.like(pixels, output_type), gain
