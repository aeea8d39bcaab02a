"""Another network than the UNet: `python examples/custom_network.py --train_data_dir pairs/train --max_minutes 3`.

It is a small transformer that attends within shifted windows, as ShadowFormer and SwinIR do. It meets the contract
in `eda_diffusers.networks`, and that is all it needs. To load the model again, import this file first.
"""

import torch
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from diffusers.models.embeddings import get_timestep_embedding
from torch import nn

from eda_diffusers import train
from eda_diffusers.tasks.general.recipe import RestorationRecipe


class WindowBlock(nn.Module):
    def __init__(self, width, window, shift):
        super().__init__()
        self.window, self.shift = window, shift
        self.position = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.attention = nn.TransformerEncoderLayer(width, 2, 2 * width, dropout=0.0, batch_first=True, norm_first=True)

    def forward(self, x):
        x = (x + self.position(x)).roll((self.shift, self.shift), (2, 3))
        batch, width, rows, columns = x.shape
        side = self.window
        # (batch, window's row, window's column, row in it, column in it, width)
        windows = x.view(batch, width, rows // side, side, columns // side, side).permute(0, 2, 4, 3, 5, 1)
        attended = self.attention(windows.reshape(-1, side * side, width)).view(windows.shape)
        return attended.permute(0, 5, 1, 3, 2, 4).reshape(x.shape).roll((-self.shift, -self.shift), (2, 3))


class WindowTransformer(ModelMixin, ConfigMixin):
    @register_to_config
    def __init__(self, in_channels, out_channels, width=32, depth=4, window=4):
        super().__init__()
        self.conv_in = nn.Conv2d(in_channels, width, 3, padding=1)
        self.time = nn.Linear(width, width)
        self.blocks = nn.Sequential(*(WindowBlock(width, window, index % 2 * window // 2) for index in range(depth)))
        self.conv_out = nn.Conv2d(width, out_channels, 3, padding=1)
        nn.init.zeros_(self.conv_out.weight)
        nn.init.zeros_(self.conv_out.bias)

    def forward(self, sample: torch.Tensor, timestep: torch.Tensor) -> torch.Tensor:
        time = self.time(get_timestep_embedding(timestep, self.config.width).to(sample.dtype))
        return self.conv_out(self.blocks((self.conv_in(sample) + time[:, :, None, None]).contiguous()))


class WindowRecipe(RestorationRecipe):
    """Trains a window transformer on any pairs. Any other recipe takes a network in the same way."""

    def make_network(self, task):
        return WindowTransformer(task.in_channels, task.out_channels)


if __name__ == "__main__":
    train(WindowRecipe)
