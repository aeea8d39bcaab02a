"""Gaussian diffusion as a special case: generation, guidance, editing and denoising."""

from collections.abc import Sequence
from typing import Any

import torch
from diffusers import ImagePipelineOutput, UNet2DModel
from PIL import Image
from torch import Tensor

from ..bases import PixelBasis
from ..io.photo import Photo
from ..ops.filters import resize
from ..scheduler import EDAScheduler, Generators, Level
from .base import EDAPipeline, StepCallback

Labels = int | Sequence[int] | Tensor | None


class EDAGenerationPipeline(EDAPipeline):
    """Gaussian diffusion on images whose model space runs from -1 to 1.

    Args:
        unet: If it has classes, its last class embedding means "no class".
        scheduler: The forward process that it was trained on, and the sampler.
        default_num_inference_steps: The steps that a call takes unless it is told otherwise.

    Example:
        >>> pipe = EDAGenerationPipeline.from_pretrained("digits")
        >>> seven = pipe(class_labels=7, num_inference_steps=10).images[0]
    """

    component_names = ("unet", "scheduler")

    def __init__(self, unet: UNet2DModel, scheduler: EDAScheduler, default_num_inference_steps: int = 30) -> None:
        super().__init__()
        self.register_modules(unet=unet, scheduler=scheduler)
        self.register_to_config(default_num_inference_steps=default_num_inference_steps)

    @torch.no_grad()
    def __call__(
        self,
        batch_size: int | None = None,
        class_labels: Labels = None,
        guidance_scale: float = 2.5,
        image: Any = None,
        strength: float = 0.6,
        num_inference_steps: int | None = None,
        generator: Generators = None,
        output_type: str = "pil",
        return_dict: bool = True,
        callback_on_step_end: StepCallback | None = None,
    ) -> ImagePipelineOutput:
        """Samples from noise, or edits an image.

        Args:
            batch_size: How many images. It, `class_labels` and `image` are each one, or the same number.
            class_labels: The class of each image.
            guidance_scale: Classifier-free guidance: 0 ignores the class, and 1 is unguided.
            image: One to edit. It is resized to the model's size and noised.
            strength: The share of the steps that an edited image goes through.
            num_inference_steps: The model's own default if not given.
            generator: One, or one for each image.
            output_type: "pil", "np" or "pt".
            return_dict: If false, returns `(images,)`.
            callback_on_step_end: Called as `(pipe, step, timestep, {"latents": state})`. It may return another state.

        Returns:
            An output with the `images`.
        """
        if num_inference_steps is None:
            num_inference_steps = self.config.default_num_inference_steps
        if not 0 <= strength <= 1:
            raise ValueError(f"strength must lie between 0 and 1, not {strength}")
        scheduler, size = self.scheduler, self.unet.config.sample_size
        shape = (self.unet.config.in_channels, *([size] * 2 if isinstance(size, int) else size))
        start = (
            torch.zeros(1, *shape) if image is None else torch.cat([resize(x, shape[1:]) for x in self._read(image)])
        )
        labels = None if class_labels is None else torch.as_tensor(class_labels).flatten()
        counts = {len(start), batch_size or 1, 1 if labels is None else len(labels)} - {1}
        if len(counts) > 1:
            raise ValueError("batch_size, class_labels and image must agree in number, or be one")
        start = start.to(self._execution_device).expand(max(counts, default=1), *shape)
        noise, times = scheduler.sample_noise(start, generator), scheduler.spaced_timesteps(num_inference_steps)
        if image is None:
            x = noise * scheduler.init_noise_sigma
        else:
            times = times[len(times) - round(strength * len(times)) :]
            x = scheduler.add_noise(start, noise, times[0]) if len(times) else start
        x = self._run(x, times, labels, guidance_scale, generator, callback_on_step_end)
        return _output(x, output_type, return_dict)

    @torch.no_grad()
    def denoise(
        self,
        image: Any,
        sigma: float,
        num_inference_steps: int = 1,
        class_labels: Labels = None,
        generator: Generators = None,
        output_type: str = "pil",
        return_dict: bool = True,
    ) -> ImagePipelineOutput:
        """Removes white noise.

        Args:
            image: One noisy image or several, of one size.
            sigma: The noise's standard deviation, where white is 1.
            num_inference_steps: One gives the posterior mean, and more give a sharper sample.
            class_labels: With `generator`, `output_type` and `return_dict`, as in a call.

        Returns:
            An output with the `images`.
        """
        scheduler, level = self.scheduler, torch.tensor(2.0 * sigma, dtype=torch.float64)
        if scheduler.basis != PixelBasis() or not 0 < level <= scheduler.top_sigma * 1.001:
            raise ValueError(
                f"denoising needs the pixel basis, and sigma above 0 and at most {scheduler.top_sigma / 2:.3g}"
            )
        if num_inference_steps < 1:
            raise ValueError(f"num_inference_steps must be at least 1, not {num_inference_steps}")
        schedule, x = scheduler.schedule, torch.cat(self._read(image, noisy=True)).to(self._execution_device)
        if any(n % (multiple := 2 ** (len(self.unet.down_blocks) - 1)) for n in x.shape[2:]):
            raise ValueError(f"this model denoises images whose sides are multiples of {multiple}")
        top = min(schedule.time(level).item(), schedule.t_max)
        times = torch.linspace(top, min(schedule.t_min, top), num_inference_steps).unique().flip(0)
        labels = None if class_labels is None else torch.as_tensor(class_labels).flatten()
        return _output(
            self._run(scheduler.scale(top) * x, times, labels, 1.0, generator, None), output_type, return_dict
        )

    def _read(self, image: Any, noisy: bool = False) -> list[Tensor]:
        """Each image in model space. Noise may carry a float image outside 0 to 1."""
        images, channels = [], self.unet.config.in_channels
        for source in image if isinstance(image, list | tuple) or getattr(image, "ndim", 0) == 4 else [image]:
            photo = Photo.of(source)
            if not noisy:
                photo.check_range()
            x = photo.tensor()
            images.append(2 * (x.mean(1, keepdim=True) if channels == 1 else x.expand(-1, channels, -1, -1)) - 1)
        return images

    def _run(
        self,
        x: Tensor,
        times: Tensor,
        labels: Tensor | None,
        guidance: float,
        generator: Generators,
        callback: StepCallback | None,
    ) -> Tensor:
        embeddings, guided = self.unet.config.num_class_embeds, labels is not None and guidance != 1
        if labels is not None and not embeddings:
            raise ValueError("this model has no classes, so it takes no class_labels")
        if labels is not None and (labels.is_floating_point() or labels.min() < 0 or labels.max() >= embeddings - 1):
            raise ValueError(f"class_labels must be whole numbers from 0 to {embeddings - 2}")
        if embeddings:
            none = torch.full((len(x),), embeddings - 1, device=x.device)
            labels = none if labels is None else labels.to(none).expand(len(x))
            labels = torch.cat([labels, none]) if guided else labels

        precision = self.unet.dtype

        def network(inputs: Tensor, level: Level) -> Tensor:
            inputs = torch.cat([inputs, inputs]) if guided else inputs
            output = self.unet(inputs.to(precision), level.timestep, labels).sample.float()
            if not guided:
                return output
            with_class, without = output.chunk(2)
            return without.lerp(with_class, guidance)

        if not len(times):
            return x
        self.scheduler.set_timesteps(timesteps=times.tolist())
        with self.progress_bar(total=len(x) * len(self.scheduler.timesteps)) as bar:
            x = self.sample(network, x, generator, callback, bar)
        self.maybe_free_model_hooks()
        return x


def _output(x: Tensor, output_type: str, return_dict: bool) -> ImagePipelineOutput:
    images: Any = (x / 2 + 0.5).clamp(0, 1)
    if output_type not in ("pil", "np", "pt"):
        raise ValueError(f"output_type must be one of pil, np, pt, not {output_type!r}")
    if output_type != "pt":
        images = images.permute(0, 2, 3, 1).cpu().numpy()
    if output_type == "pil":
        images = [Image.fromarray(i if i.shape[2] > 1 else i[..., 0]) for i in (images * 255).round().astype("uint8")]
    return ImagePipelineOutput(images) if return_dict else (images,)
