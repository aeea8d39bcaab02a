"""Shadow removal: the paper's Case 2, in the log domain, on a small copy of the photo."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from diffusers import UNet2DModel
from diffusers.configuration_utils import register_to_config
from torch import Tensor
from torch.nn.functional import avg_pool2d, pixel_shuffle, pixel_unshuffle

from ..io.photo import Photo
from ..ops.filters import blur, dilate, resize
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
    condition: Condition


def _edge_ratios(x: Tensor, mask: Tensor, left: Tensor) -> tuple[Tensor, Tensor]:
    """The log ratio of shadow to light across the mask's edge: as it is nearby, and over the whole edge.

    `left` is the share of the shadow that `x` still holds.
    """
    inside, outside = -dilate(-mask, 1) + 0.1 * mask.square(), 1 - dilate(mask, 1)
    sums = blur(torch.cat([x * inside, x * outside, inside, outside], dim=1), 1.5)
    shaded, lit, shaded_weight, lit_weight = sums.split([3, 3, 1, 1], dim=1)
    ratio = shaded / (shaded_weight + 1e-4) - lit / (lit_weight + 1e-4)
    # Where the surface changes at the edge too, the ratio is brighter or more coloured than a shadow, or an outlier.
    level = ratio.mean(1, keepdim=True)
    colour = (ratio - level).square().mean(1, keepdim=True) / (0.06 + 0.17 * level.abs()).square()
    weight = on_edge = shaded_weight * lit_weight * ((-20 * level).sigmoid() / (1 + colour.square())) ** left.square()
    for _ in range(3):
        overall = (ratio * weight).sum((2, 3), keepdim=True) / (weight.sum((2, 3), keepdim=True) + 1e-3)
        weight = on_edge / (1 + (ratio - overall).square().mean(1, keepdim=True) / 0.12**2)
    nearby = overall + blur((ratio - overall) * weight, 4.0) / (blur(weight, 4.0) + 1e-3)
    return nearby, overall.expand_as(nearby)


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
        return make_unet(2 * _FOLD**2 + 16, _FOLD**2 + 8, widths, 1, sample_size=self.config.size // _FOLD)

    def read(self, image: Any, mask: Any, spacing: Sequence[float] | None) -> Scene:
        photo = Photo.of(image)
        photo.check_range()
        height, width = photo.pixels.shape[:2]
        scale = self.config.size / (height * width) ** 0.5
        size = [_MULTIPLE * min(max(round(n * scale / _MULTIPLE), 1), 32) for n in (height, width)]
        small = shrink(photo, size).expand(1, 3, *size).to(self.device)
        if mask is None:
            region = self.find(small)
        else:
            region = shrink(Photo.of(photo.align_mask(mask).view("u1") * 255), size).to(self.device)
        return Scene(photo, small, self.conditions(region, torch.tensor(mask is not None)))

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
        reach, region = self.config.reach, (mask > 0.3).float()
        support, lit_nearby = (
            (blur(dilate(torch.cat([region, 1 - region]), reach), reach / 4) * 1.04 - 0.02).clamp(0, 1).chunk(2)
        )
        return {"mask": mask, "given": given.view(-1, 1, 1, 1).to(mask), "support": support, "edge": lit_nearby}

    def count(self, subject: Scene) -> int:
        return int(subject.condition["support"].any())

    def encode(self, subject: Scene) -> Iterator[Piece]:
        if self.count(subject):
            yield Piece(to_log(subject.small), subject.condition)

    def predict(self, unet: UNet2DModel, scheduler: EDAScheduler, x: Tensor, t: Tensor, condition: Condition) -> Tensor:
        """The shadow is a matte times a colour. A last term evens out what that leaves along the edge."""
        mask, sigma = condition["mask"], scheduler.sigma(t, x)
        left = sigma / scheduler.top_sigma
        with torch.autocast(x.device.type, enabled=False):
            nearby, overall = _edge_ratios(avg_pool2d(x, _FOLD), avg_pool2d(mask, _FOLD), left)
            brightness = x.mean(1, keepdim=True)
            level = brightness.mean((2, 3), keepdim=True)
            fine = pixel_unshuffle(torch.cat([2 * (brightness - level), 2 * mask - 1], dim=1), _FOLD)
            tint = pixel_unshuffle(avg_pool2d(4 * (x - brightness)[:, ::2], 2), _FOLD // 2)
            flags = torch.cat([level + 1, condition["given"]], dim=1).expand(-1, -1, *fine.shape[2:])
            ratios = [ratio + 2 * (ratio - ratio.mean(1, keepdim=True)) for ratio in (nearby, overall)]
        outputs = run_unet(unet, torch.cat([fine, tint, *ratios, flags], dim=1), t, 1)

        with torch.autocast(x.device.type, enabled=False):
            detail, colour, trust, shape = outputs.split([_FOLD**2, 3, 2, 3], dim=1)
            trust = (trust - 2 * (1 - left)).sigmoid()
            depth = trust[:, :1] * nearby + trust[:, 1:] * overall + (0.05 + 0.25 * left) * colour
            depth, shape = resize(torch.cat([depth, shape], dim=1), x.shape[2:]).split(3, dim=1)
            matte = blur(blur(mask, 1.0) + 0.5 * pixel_shuffle(detail, _FOLD), 0.5)
            # Under a camera's tone curve, bright and dark pixels lose different shares of their light.
            lit = x - matte * (depth + 0.2 * left * shape[:, :1] * (brightness - blur(brightness, 6.0)))
            near, far = blur(lit, 1.0), blur(lit, 3.5)
            even = (2 * shape[:, 1:] - 3).sigmoid() * condition["edge"]
            lit = lit - even[:, :1] * (lit - near) - even[:, 1:] * (near - far)
            return (x - lit) * condition["support"] / sigma

    def settle(self, final: Tensor, start: Piece) -> Tensor:
        """Removing a shadow darkens no region, whatever the mask."""
        return final - blur(final - start.state, 3.0).clamp(max=0) * start.condition["support"]

    def decode(self, subject: Scene, states: Iterator[Tensor], output_type: str | None, maker: str) -> tuple[Any, Any]:
        small = subject.small.cpu()
        start = to_log(small)
        log_gain = next(states, start) - start
        pixels, gain = relight(subject.photo, small, log_gain)
        return subject.photo.like(pixels, output_type), gain
