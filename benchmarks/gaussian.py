"""The peer from diffusion: 100 DDIM steps from Gaussian noise, conditioned on the degraded image."""

from collections.abc import Callable

import torch
from diffusers import DDIMScheduler

from eda_diffusers import EDARestorationPipeline
from eda_diffusers.tasks.base import make_unet, run_unet


@torch.no_grad()
def gaussian_sampler(pipe: EDARestorationPipeline, image: object) -> Callable[[], torch.Tensor]:
    """Samples on the grid that `pipe` works on, with a UNet of its size. That is untrained, so only the time counts."""
    state = next(pipe.task.encode(pipe.task.read(image, None, None))).state
    shapes = []
    with pipe.unet.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape)):
        pipe(image, 1)
    if state.ndim == 5:  # As many planes of the volume as the model looks at.
        state = state[0, 0, :1].expand(sum(shape[0] for shape in shapes), 1, -1, -1)
    fold = 2 if state.shape[1] == 1 else 4
    unet = make_unet(2 * state.shape[1], state.shape[1], pipe.unet.config.block_out_channels, fold)
    unet.to(state.device, memory_format=torch.channels_last)
    scheduler = DDIMScheduler()

    @torch.no_grad()
    def sample() -> torch.Tensor:
        scheduler.set_timesteps(100)
        x = torch.randn_like(state)
        for t in scheduler.timesteps:
            x = scheduler.step(run_unet(unet, torch.cat([x, state], dim=1), t, fold), t, x).prev_sample
        return x.cpu()

    return sample
