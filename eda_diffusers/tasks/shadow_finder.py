"""Finds shadows in a photo, on the first three stages of a ResNet-18."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional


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


class ShadowFinder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        stages = [nn.Sequential(_Residual(a, b), _Residual(b, b)) for a, b in ((64, 64), (64, 128), (128, 256))]
        self.backbone = nn.ModuleList([nn.Conv2d(3, 64, 7, 2, 3), *stages])
        self.narrow = _layer(256, 96, 1)
        self.context = nn.ModuleList(_layer(96, 96, dilation=d) for d in (1, 2, 4))
        self.whole = nn.Conv2d(192, 96, 1)
        self.middle, self.fine = _layer(96 + 128, 48), _layer(48 + 64, 24)
        self.conv_out = nn.Conv2d(24, 1, 3, padding=1)

    def forward(self, photos: Tensor) -> Tensor:
        """Logits of shadow at a quarter of the size, for RGB photos from 0 to 1."""
        x = ((photos - 0.45) / 0.226).to(self.conv_out.weight.dtype, memory_format=torch.channels_last)
        quarter = self.backbone[1](functional.max_pool2d(self.backbone[0](x).relu_(), 3, 2, 1))
        eighth = self.backbone[2](quarter)
        x = self.narrow(self.backbone[3](eighth))
        x = x + self.whole(torch.cat([x.mean((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)], dim=1))
        for layer in self.context:
            x = x + layer(x)
        for layer, skip in ((self.middle, eighth), (self.fine, quarter)):
            x = layer(torch.cat([functional.interpolate(x, skip.shape[2:]).to(skip.dtype), skip], dim=1))
        return self.conv_out(x).float()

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
