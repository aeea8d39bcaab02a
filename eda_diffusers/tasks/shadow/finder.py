"""Finds shadows and pages in a photo: on a frozen DINOv2, or on the first three stages of a ResNet-18."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...ops.filters import resize
from ...ops.log_domain import to_log
from .backbones import PACKED, PATCH, WIDTH, HubDino, PackedDino
from .materials import FEATURES, no_features

_IMAGENET_MEAN, _IMAGENET_DEVIATION = 0.45, 0.226
_NO_PAGE = -4.0
"""The page logit of a finder that has not learned about pages."""
_PATCHES_PER_PIXEL = 3 / 32
_RESNET_WIDTHS = (64, 128, 256)
"""ResNet-18's channels at a quarter, an eighth and a sixteenth of the photo's side."""
_CONTEXT_WIDTH, _MIDDLE_WIDTH, _FINE_WIDTH = 96, 48, 24
"""A head's channels halve as its maps get finer, since those cost the most."""
_SUMMARY_WIDTH = 2 * _CONTEXT_WIDTH
"""Two values for each channel, pooled over the whole photo."""
_BRANCH_WIDTH = 32
"""Of DINOv2's features and of the photo's colours, where they are joined."""
_FEATURE_DROPOUT = 0.25
"""The head trains on a few hundred real masks, which it could learn by heart."""


class Found(NamedTuple):
    shadow: Tensor
    """Logits, at a quarter of the photo's size."""
    page: Tensor
    """For each photo, the logit that it shows a page."""
    features: Tensor
    """The backbone's, for `Materials`."""


def normalised(photos: Tensor, like: Tensor) -> Tensor:
    """RGB from 0 to 1 as the backbones take it, in the precision of `like`."""
    return ((photos - _IMAGENET_MEAN) / _IMAGENET_DEVIATION).to(like.dtype, memory_format=torch.channels_last)


def _pooled(x: Tensor) -> Tensor:
    return torch.cat([x.mean((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)], dim=1)


def _page_head(inputs: int) -> nn.Linear:
    head = nn.Linear(inputs, 1)
    nn.init.zeros_(head.weight)
    nn.init.constant_(head.bias, _NO_PAGE)
    return head


def _joined(coarse: Tensor, skip: Tensor) -> Tensor:
    return torch.cat([functional.interpolate(coarse, skip.shape[2:]).to(skip.dtype), skip], dim=1)


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first, self.second = nn.Conv2d(inputs, outputs, 3, stride, 1), nn.Conv2d(outputs, outputs, 3, 1, 1)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu_()) + self.shortcut(x)).relu_()


def _layer(inputs: int, outputs: int, kernel: int = 3, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=dilation * (kernel // 2), dilation=dilation)
    return nn.Sequential(convolution, nn.GroupNorm(8, outputs), nn.ReLU())


class ResNetFinder(nn.Module):
    """It trains whole, and needs no pretrained weights, but knows objects from their shadows less well."""

    sees_mirror = True
    """Whether it is cheap enough to average over a photo and its mirror image."""

    def __init__(self) -> None:
        super().__init__()
        quarter, eighth, sixteenth = _RESNET_WIDTHS
        widths = (quarter, quarter), (quarter, eighth), (eighth, sixteenth)
        stages = [nn.Sequential(_Residual(a, b), _Residual(b, b)) for a, b in widths]
        self.backbone = nn.ModuleList([nn.Conv2d(3, quarter, kernel_size=7, stride=2, padding=3), *stages])
        self.narrow = _layer(sixteenth, _CONTEXT_WIDTH, 1)
        self.context = nn.ModuleList(_layer(_CONTEXT_WIDTH, _CONTEXT_WIDTH, dilation=d) for d in (1, 2, 4))
        self.whole = nn.Conv2d(_SUMMARY_WIDTH, _CONTEXT_WIDTH, 1)
        self.middle = _layer(_CONTEXT_WIDTH + eighth, _MIDDLE_WIDTH)
        self.fine = _layer(_MIDDLE_WIDTH + quarter, _FINE_WIDTH)
        self.conv_out = nn.Conv2d(_FINE_WIDTH, 1, 3, padding=1)
        self.page = _page_head(_SUMMARY_WIDTH)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, photos: Tensor) -> Found:
        """For RGB photos from 0 to 1."""
        stem, *stages = self.backbone
        quarter = stages[0](functional.max_pool2d(stem(normalised(photos, self.conv_out.weight)).relu_(), 3, 2, 1))
        eighth = stages[1](quarter)
        x = self.narrow(stages[2](eighth))
        whole = _pooled(x)
        x = x + self.whole(whole)
        for layer in self.context:
            x = x + layer(x)
        x = self.fine(_joined(self.middle(_joined(x, eighth)), quarter))
        return Found(self.conv_out(x).float(), self.page(whole.flatten(1)).float()[:, 0], no_features(photos))

    @torch.no_grad()
    def load_resnet(self, weights: Mapping[str, Tensor]) -> None:
        """Takes the backbone from a transformers ResNet-18, folding each batch norm into its convolution."""
        for name, convolution in self.backbone.named_modules():
            if not isinstance(convolution, nn.Conv2d):
                continue
            source = "resnet.embedder.embedder"
            if name != "0":
                stage, block, part = name.split(".")
                layer = {"first": "layer.0", "second": "layer.1"}.get(part, part)
                source = f"resnet.encoder.stages.{int(stage) - 1}.layers.{block}.{layer}"
            norm = {
                key: weights[f"{source}.normalization.{key}"]
                for key in ("weight", "bias", "running_mean", "running_var")
            }
            scale = norm["weight"] / (norm["running_var"] + 1e-5).sqrt()
            convolution.weight.copy_(weights[f"{source}.convolution.weight"] * scale[:, None, None, None])
            convolution.get_parameter("bias").copy_(norm["bias"] - scale * norm["running_mean"])


class DinoFinder(nn.Module):
    """A small head on a frozen DINOv2, which knows objects from their shadows."""

    sees_mirror = False

    def __init__(self, backbone: str) -> None:
        super().__init__()
        self.backbone = PackedDino() if backbone == PACKED else HubDino(backbone)
        features = len(self.backbone.read_layers) * WIDTH
        self.narrow = nn.Sequential(nn.Dropout2d(_FEATURE_DROPOUT), _layer(features, _CONTEXT_WIDTH, 1))
        self.whole = nn.Conv2d(_SUMMARY_WIDTH, _CONTEXT_WIDTH, 1)
        self.context = nn.ModuleList(_layer(_CONTEXT_WIDTH, _CONTEXT_WIDTH, dilation=d) for d in (1, 2))
        self.meaning = _layer(_CONTEXT_WIDTH, _BRANCH_WIDTH, 1)
        self.colour = nn.Sequential(
            nn.Conv2d(6, _BRANCH_WIDTH, kernel_size=6, stride=4, padding=1),
            nn.ReLU(),
            _layer(_BRANCH_WIDTH, _BRANCH_WIDTH),
        )
        self.middle = _layer(2 * _BRANCH_WIDTH, _MIDDLE_WIDTH)
        self.edges = nn.ModuleList(_layer(_MIDDLE_WIDTH, _MIDDLE_WIDTH) for _ in range(2))
        self.conv_out = nn.Conv2d(_MIDDLE_WIDTH, 1, 3, padding=1)
        self.page = _page_head(_SUMMARY_WIDTH)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def take_head(self, other: DinoFinder) -> None:
        """Copies another finder's head. Blocks that only that one reads are dropped, and new ones start unread."""
        weights = {name: weight for name, weight in other.state_dict().items() if not name.startswith("backbone.")}
        gained = WIDTH * (len(self.backbone.read_layers) - len(other.backbone.read_layers))
        reading = "narrow.1.0.weight"
        weights[reading] = functional.pad(weights[reading], (0, 0, 0, 0, 0, gained))
        self.load_state_dict(self.state_dict() | weights)

    @torch.no_grad()
    def frozen_features(self, photos: Tensor) -> Tensor:
        """Some of the backbone's layers, (batch, channels, rows, columns)."""
        grid = [round(n * _PATCHES_PER_PIXEL) for n in photos.shape[2:]]
        hidden = self.backbone(normalised(resize(photos, [n * PATCH for n in grid]), self.conv_out.weight))
        tokens = [functional.layer_norm(hidden[layer][:, 1:], [WIDTH]) for layer in self.backbone.read_layers]
        return torch.cat(tokens, dim=2).mT.unflatten(2, grid)

    def forward(self, photos: Tensor) -> Found:
        """For RGB photos from 0 to 1."""
        like = self.conv_out.weight
        features = self.frozen_features(photos)
        x = self.narrow(features.to(like.dtype))
        whole = _pooled(x)
        x = x + self.whole(whole)
        for layer in self.context:
            x = x + layer(x)
        light = to_log(photos)
        relative = torch.cat([light - light.mean((2, 3), keepdim=True), 4 * (light - light.mean(1, keepdim=True))], 1)
        colour = self.colour(relative.to(like.dtype, memory_format=torch.channels_last))
        x = self.middle(torch.cat([resize(self.meaning(x), colour.shape[2:]).to(colour.dtype), colour], dim=1))
        for layer in self.edges:
            x = x + layer(x)
        return Found(self.conv_out(x).float(), self.page(whole.flatten(1)).float()[:, 0], features[:, :FEATURES])
