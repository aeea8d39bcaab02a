"""A small DINOv2 for the finder, in two forms: from the Hub, or packed into a few megabytes of the model's own file."""

import zlib
from functools import cache, cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH, PATCH, HEADS = 384, 14, 6
DEPTH = 9
"""The blocks that are packed, of twelve. The last three tell shadows from dark things no better, and pack worst."""
PLACES = 24
"""The side of the packed table of positions: that of the usual grid of patches."""
PACKED_BYTES = 6_100_000
"""What is left of 15 MB beside the other networks. It comes to 3 bits for each weight."""
PACKED = "packed"
"""In the place of a Hub id."""

_BLOCK_SHAPES = {"qkv": (3 * WIDTH, WIDTH), "mix": (WIDTH, WIDTH), "up": (4 * WIDTH, WIDTH), "down": (WIDTH, 4 * WIDTH)}
SHAPES = {
    "places": (WIDTH, 1 + PLACES**2),
    "patches": (WIDTH, 3 * PATCH**2),
    **{f"{block}.{name}": shape for block in range(DEPTH) for name, shape in _BLOCK_SHAPES.items()},
}
"""Of each matrix, in the order of packing. The first of the places is the class token's, with that token added."""
_ROWS, _COLUMNS = (list(sizes) for sizes in zip(*SHAPES.values(), strict=True))
_NORM_EPSILON = 1e-6


class Linear(NamedTuple):
    """A layer, with the gains of the norm before it and of the scale after it folded in."""

    weight: Tensor
    bias: Tensor


class Rounded(NamedTuple):
    """A layer whose weights are small integers, times a step for each row and one for each column."""

    codes: Tensor
    row_steps: Tensor
    column_steps: Tensor
    bias: Tensor

    def linear(self) -> Linear:
        return Linear((self.codes * self.column_steps).mul_(self.row_steps[:, None]), self.bias)


def patches_of(pixels: Tensor) -> Tensor:
    """(batch, patches, values), from normalised photos."""
    return functional.pixel_unshuffle(pixels, PATCH).flatten(2).mT


def with_places(tokens: Tensor, places: Tensor, grid: list[int]) -> Tensor:
    """Puts the class token before the patches' tokens, and tells each where it lies."""
    table = functional.interpolate(places[None, :, 1:].unflatten(2, (PLACES, PLACES)), grid, mode="bicubic")
    return torch.cat([places[:, 0].expand(len(tokens), 1, -1), tokens + table.flatten(2).mT], dim=1)


def normed(tokens: Tensor) -> Tensor:
    return functional.layer_norm(tokens, [WIDTH], eps=_NORM_EPSILON)


def attend(qkv: Tensor) -> Tensor:
    queries, keys, values = qkv.unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
    return functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)


def transform(pixels: Tensor, layers: dict[str, Linear]) -> list[Tensor]:
    """The tokens before the first block and after each, as transformers gives its `hidden_states`."""

    def run(name: str, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, *layers[name])

    grid = [n // PATCH for n in pixels.shape[2:]]
    states = [with_places(run("patches", patches_of(pixels)), layers["places"].weight, grid)]
    for block in range(DEPTH):
        tokens = states[-1] + run(f"{block}.mix", attend(run(f"{block}.qkv", normed(states[-1]))))
        states.append(tokens + run(f"{block}.down", functional.gelu(run(f"{block}.up", normed(tokens)))))
    return states


class PackedDino(nn.Module):
    """Weights that `packing.pack` has rounded, deflated by zlib. They are unpacked on first use, and never trained."""

    read_layers = (3, 6, 9)
    """The blocks, counted from one, whose outputs the finder reads."""
    codes: Tensor
    row_steps: Tensor
    column_steps: Tensor
    biases: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("codes", torch.zeros(PACKED_BYTES, dtype=torch.uint8))
        for name, sizes in (("row_steps", _ROWS), ("column_steps", _COLUMNS), ("biases", _ROWS)):
            self.register_buffer(name, torch.zeros(sum(sizes)))

    def store(self, layers: dict[str, Rounded]) -> int:
        """Takes these layers, and returns how many bytes their codes fill."""
        codes, *vectors = ([part.flatten() for part in parts] for parts in zip(*map(layers.get, SHAPES), strict=True))
        # The codes are nearly independent, so matches with earlier ones would only cost bits.
        deflater = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
        packed = deflater.compress(torch.cat(codes).numpy().tobytes()) + deflater.flush()
        if len(packed) > PACKED_BYTES:
            raise ValueError(f"the codes need {len(packed):,} bytes, and have {PACKED_BYTES:,}: round more coarsely")
        self.codes = torch.frombuffer(bytearray(packed.ljust(PACKED_BYTES, b"\0")), dtype=torch.uint8)
        self.row_steps, self.column_steps, self.biases = map(torch.cat, vectors)
        return len(packed)

    @cached_property
    @torch.inference_mode(False)
    def _layers(self) -> dict[str, Linear]:
        if not self.row_steps.any():
            raise ValueError("this packed backbone holds no weights: start from the `shadow` model, which has them")
        codes = torch.frombuffer(bytearray(zlib.decompress(self.codes.numpy(force=True).data)), dtype=torch.int8)
        matrices = codes.to(self.codes.device).split([rows * columns for rows, columns in SHAPES.values()])
        parts = zip(
            (matrix.view(shape) for matrix, shape in zip(matrices, SHAPES.values(), strict=True)),
            self.row_steps.split(_ROWS),
            self.column_steps.split(_COLUMNS),
            self.biases.split(_ROWS),
            strict=True,
        )
        return {name: Rounded(*part).linear() for name, part in zip(SHAPES, parts, strict=True)}

    def forward(self, pixels: Tensor) -> list[Tensor]:
        layers = self._layers
        for name, layer in layers.items():  # They are no buffers, so they follow the module here.
            layers[name] = Linear(layer.weight.to(self.biases), layer.bias.to(self.biases))
        return transform(pixels, layers)


class HubDino(nn.Module):
    """Weights that are downloaded on first use, and not saved with the model."""

    read_layers = (3, 6, 9, 12)

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, pixels: Tensor) -> list[Tensor]:
        with torch.inference_mode(False):
            model = download(self.name).to(pixels.device, pixels.dtype)
        return list(model(pixels, output_hidden_states=True).hidden_states)


@cache
def download(name: str) -> Any:
    """From the cache if it is there, so that only the first use needs the network."""
    try:
        from transformers import Dinov2Model
        from transformers.utils import logging
    except ImportError as error:
        raise ValueError(
            f"this model's finder needs transformers: install eda-diffusers with its extra, as in "
            f'`pip install ".[large]"`, or use the `shadow` model ({error})'
        ) from error
    logging.disable_progress_bar()
    for local_files_only in (True, False):
        try:
            backbone = Dinov2Model.from_pretrained(name, use_safetensors=True, local_files_only=local_files_only)
            return backbone.eval().requires_grad_(False)
        except (OSError, RuntimeError) as error:
            cause = str(error).splitlines()[0]
    raise OSError(
        f"this model's finder needs {name} from the Hugging Face Hub: run `hf download {name}` once with a network, "
        f"or use the `shadow` model, which needs none ({cause})"
    )
