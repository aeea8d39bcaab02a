"""Shadow removal: the paper's Case 2, in the log domain, on a small copy of the photo."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from diffusers import ModelMixin
from torch import Tensor

from ...io.photo import Photo
from ...networks import run_network
from ...ops.draws import Draws
from ...ops.filters import blur, dilate, full_precision, resize
from ...ops.log_domain import to_log
from ...scheduler import Level
from ...task import Condition, Demo, Piece, Request, Restored, Task
from . import OPTIONS, denoiser
from .finder import DinoFinder, Found, ResNetFinder
from .materials import Materials
from .paper import ink_of, is_already_white
from .regions import LIKELY, is_exact, regions_with, without_gaps
from .relight import relight
from .selector import Selector, click_at, probability

_MULTIPLE, _LONGEST_SIDE = 32, 1024
"""Of the working copy's sides."""
SHARP_ZOOM = 3
"""Seams and text are sought at up to this many times the working size."""
_DARKENING_PIXELS = 3.0
_NOTICEABLE_GAIN = 0.05


@dataclass
class Scene:
    photo: Photo
    sharp: Tensor
    small: Tensor
    """RGB from 0 to 1, at the working size."""
    condition: Condition


class ShadowTask(Task):
    """A mask, found or refined from a hint, says where. The network says how much, and that gain relights the photo.

    Args:
        size: The square root of the working copy's area.
        reach: How many of its pixels a shadow may run past its mask.
        sure: With `least_area`: a found region counts as a shadow if that share of the photo in it has a probability
            over `sure`.
        least_area: See `sure`.
        backbone: The finder's DINOv2: the Hub id of a small one, or "packed" for a copy in the model's own file. If
            None, the finder is a ResNet that is saved whole.

    Example:
        >>> unet = ShadowTask(size=128).make_unet(widths=[8, 16])
    """

    options = OPTIONS
    finds_mask = True
    in_channels, out_channels = denoiser.IN_CHANNELS, denoiser.OUT_CHANNELS

    def __init__(
        self,
        size: int = 256,
        reach: int = 13,
        sure: float = 0.9,
        least_area: float = 0.004,
        backbone: str | None = None,
    ) -> None:
        super().__init__()
        self.finder = DinoFinder(backbone) if backbone else ResNetFinder()
        self.selector = Selector()
        self.materials = Materials()

    def gained_channels(self, in_channels: int, out_channels: int) -> bool:
        return (self.in_channels - in_channels, self.out_channels - out_channels) == denoiser.GAINED_CHANNELS

    def read(self, image: Any, request: Request) -> Scene:
        photo = Photo.of(image)
        photo.check_range()
        height, width = photo.pixels.shape[:2]
        scale = self.config.size / (height * width) ** 0.5
        size = [min(_MULTIPLE * max(round(n * scale / _MULTIPLE), 1), _LONGEST_SIDE) for n in (height, width)]
        sharp = photo.resized([min(n, SHARP_ZOOM * cells) for n, cells in zip((height, width), size, strict=True)])
        small = resize(sharp, size).expand(1, 3, *size).to(self.device)
        hint = None if request.mask is None else Photo.of(photo.align_mask(request.mask).view("u1") * 255).resized(size)
        clicks = _clicks(request.options.get("points"), (height, width), size)

        found, given = self.find(small), hint is not None or clicks is not None
        is_page = not given and bool(found.page > 0) and not is_already_white(sharp)
        if is_page:
            mask = torch.zeros_like(small[:, :1])
        else:
            mask = self.select(small, found, hint, clicks or []) if given else self.complete(small, found)
        ink = ink_of(sharp.to(self.device), small) if is_page else torch.zeros_like(small)
        condition = self.conditions(mask, torch.tensor(given), torch.tensor(is_page), ink)
        return Scene(photo, sharp, small, condition | {"features": found.features})

    def find(self, photos: Tensor, with_mirror: bool = False) -> Found:
        """The finder's logits, averaged with those of the mirror images if that is asked for or cheap."""
        if not (with_mirror or self.finder.sees_mirror):
            return self.finder(photos)  # type: ignore[no-any-return]
        shadow, page, features = (part.chunk(2) for part in self.finder(torch.cat([photos, photos.flip(3)])))
        return Found((shadow[0] + shadow[1].flip(3)) / 2, (page[0] + page[1]) / 2, features[0])

    def sure_shadows(self, logits: Tensor) -> Tensor:
        """For one photo: each pixel's probability of shadow, with the regions that the finder is unsure of left out."""
        chance = resize(logits, [denoiser.FOLD * n for n in logits.shape[2:]]).sigmoid()
        return regions_with(chance, chance > self.config.sure, self.config.least_area * chance.numel())

    def complete(self, photo: Tensor, found: Found) -> Tensor:
        """The shadows that the finder is sure of, with the mean of its and the selector's view of where they end.

        The selector alone would follow them further, and now and then onto a lit surface.
        """
        sure = self.sure_shadows(found.shadow)
        marked = sure > 0.5
        if not marked.any():
            return sure
        selected = self._meant(photo, found, marked.float(), is_click=True)
        return regions_with((resize(found.shadow, photo.shape[2:]).sigmoid() + selected) / 2, marked)

    def select(self, photo: Tensor, found: Found, hint: Tensor | None, clicks: list[tuple[float, float]]) -> Tensor:
        """The shadows that a mask and clicks mean, and no others. An exact mask keeps its outline."""
        masks = [torch.zeros_like(photo[:, :1])]
        if hint is not None and hint.any():
            hint = hint.to(self.device)
            refined = regions_with(self._meant(photo, found, hint, is_click=False), hint > LIKELY)
            masks.append(without_gaps(hint, refined) if is_exact(hint, refined, to_log(photo)) else refined)
        for x, y in clicks:
            disc = click_at(x, y, photo)
            chance = self._meant(photo, found, disc, is_click=True)
            # The user says that the click is in shadow, so what is as likely as the click itself is shadow too.
            masks.append(regions_with((chance / (chance * disc).max().clamp(min=1e-3)).clamp(max=1), disc > 0))
        return torch.stack(masks).amax(0)

    def _meant(self, photo: Tensor, found: Found, marked: Tensor, is_click: bool) -> Tensor:
        flag = torch.tensor(is_click, device=self.device).view(1, 1, 1, 1)
        return probability(self.selector(to_log(photo), found, marked, flag))

    def conditions(self, mask: Tensor, given: Tensor, is_page: Tensor, ink: Tensor) -> Condition:
        """`given` and `is_page` have one value for each photo. Nothing changes outside `support`."""
        reach, region = self.config.reach, (mask > LIKELY).float()
        grown = blur(dilate(torch.cat([region, 1 - region]), reach), reach / 4)
        support, edge = (1.04 * grown - 0.02).clamp(0, 1).chunk(2)  # Stretched, to reach exactly zero and one.
        given, is_page = (flag.view(-1, 1, 1, 1).to(mask) for flag in (given, is_page))
        support = support.maximum(is_page)
        return {"mask": mask, "given": given, "is_page": is_page, "ink": ink, "support": support, "edge": edge}

    def count(self, subject: Scene) -> int:
        return int(subject.condition["support"].any())

    def encode(self, subject: Scene) -> Iterator[Piece]:
        if self.count(subject):
            yield Piece(to_log(subject.small), subject.condition)

    def prepare(self, condition: Condition) -> Condition:
        blocks = [n // denoiser.FOLD for n in condition["mask"].shape[2:]]
        return condition | {"materials": self.materials(condition["features"], blocks)}

    def predict(self, network: ModelMixin, x: Tensor, level: Level, condition: Condition) -> Tensor:
        with full_precision(x):
            cues = denoiser.Cues.of(x, level.left, condition)
            features = denoiser.features(x, cues, condition)
        outputs = run_network(network, features, level.timestep)
        with full_precision(x):
            return denoiser.degradation(outputs, x, level.left, cues, condition) / level.sigma

    def settle(self, final: Tensor, start: Piece) -> Tensor:
        """Removing a shadow darkens no region, whatever the mask."""
        return final - blur(final - start.state, _DARKENING_PIXELS).clamp(max=0) * start.condition["support"]

    def decode(self, subject: Scene, states: Iterator[Tensor], request: Request) -> Restored:
        small = subject.small.cpu()
        start = to_log(small)
        log_gain = (next(states, start) - start) * request.options.get("strength", 1.0)
        pixels, shadow = relight(subject.photo, subject.sharp, small, log_gain)

        relit, is_page = log_gain.mean(1, keepdim=True) > _NOTICEABLE_GAIN, bool(subject.condition["is_page"])
        share, changed = float(relit.float().mean()), bool(log_gain.any())
        summary = (
            f"{share:.1%} of the {'page' if is_page else 'photo'} relit" if self.count(subject) else "no shadow found"
        )
        report = {"summary": summary, "changed": changed, "relit_share": round(share, 4), "is_page": is_page}
        mask = None
        if request.return_mask:
            found = relit.float() if is_page else subject.condition["mask"].cpu()
            mask = (resize(found, pixels.shape[:2])[0, 0] > 0.5).numpy().view(np.uint8) * 255
        return Restored(subject.photo.like(pixels, request.output_type), shadow, report, mask)

    def judge(self, example: Any) -> Any:
        from ...metrics.judges import photo_judge

        return photo_judge(example, parts=("shadow", "lit"))

    def demo(self, draws: Draws) -> Demo:
        from .showcase import shadowed_photo

        return shadowed_photo(draws)


def _clicks(points: Any, shape: tuple[int, int], size: list[int]) -> list[tuple[float, float]] | None:
    """A user's (x, y) in the working copy's pixels."""
    if points is None:
        return None
    height, width = shape
    values = np.asarray(points, float)
    if values.size and (values.ndim != 2 or values.shape[1] != 2):
        raise ValueError(f"points must be a list of (x, y), not {points}")
    clicks = []
    for x, y in values.reshape(-1, 2).tolist():
        if not (0 <= x < width and 0 <= y < height):
            raise ValueError(f"the point ({x:g}, {y:g}) lies outside the upright photo, which is {width}×{height}")
        clicks.append(((x + 0.5) * size[1] / width - 0.5, (y + 0.5) * size[0] / height - 0.5))
    return clicks
