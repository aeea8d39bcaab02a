"""EDAScheduler alone, in a loop of your own, as one uses DDPMScheduler: `python examples/plain_training_loop.py`.

The model learns to remove uneven lighting from a checkerboard. The noise is a smooth field and not white, and
sampling starts at the degraded image and not at pure noise. Nothing else differs from DDPM.
"""

import argparse

import torch
from diffusers import UNet2DModel

from eda_diffusers import EDAScheduler
from eda_diffusers.bases import SmoothBasis

SIDE, BATCH = 16, 16


def checkerboards(count: int) -> torch.Tensor:
    """Of squares four pixels wide, each moved at random."""
    rows, columns = ((torch.arange(SIDE) + torch.randint(8, (count, 1))) // 4 for _ in range(2))
    return ((rows[:, None, :, None] + columns[:, None, None]) % 2 - 0.5).float()


def train(unet: UNet2DModel, scheduler: EDAScheduler, steps: int) -> None:
    optimizer = torch.optim.AdamW(unet.parameters(), lr=3e-3)
    for _ in range(steps):
        clean = checkerboards(BATCH)
        noise = scheduler.sample_noise(clean)  # In the place of torch.randn_like.
        timesteps = torch.randint(len(scheduler), (BATCH,))
        noisy = scheduler.add_noise(clean, noise, timesteps)
        loss = torch.nn.functional.mse_loss(unet(noisy, timesteps).sample, noise)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@torch.no_grad()
def restore(unet: UNet2DModel, scheduler: EDAScheduler, degraded: torch.Tensor) -> torch.Tensor:
    scheduler.set_timesteps(5)
    x = degraded
    for t in scheduler.timesteps:
        x = scheduler.step(unet(x, t).sample, t, x).prev_sample
    return x


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    torch.manual_seed(0)
    scheduler = EDAScheduler.for_restoration(SmoothBasis(order=3, scale=0.5), basis_eta=0.0)
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    unet = UNet2DModel(SIDE, 1, 1, block_out_channels=(16, 16), layers_per_block=1, norm_num_groups=4, **blocks)
    train(unet, scheduler, parser.parse_args().steps)

    clean = checkerboards(64)
    degraded = scheduler.add_noise(clean, scheduler.sample_noise(clean), len(scheduler) - 1)
    errors = [(image - clean).square().mean().sqrt() for image in (degraded, restore(unet, scheduler, degraded))]
    print("root mean square error: {:.3f} before, {:.3f} after".format(*errors))
