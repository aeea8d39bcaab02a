"""Rounds a DINOv2 to about three bits a weight, so that it still gives nearly the same features on a set of photos.

Layer by layer, the weights are refitted to undo the errors of the layers before, and rounded a column at a time,
with each column's error passed on to the columns that remain (GPTQ; Frantar et al., 2023). Steps are chosen so that
every weight's rounding harms the features equally, which is the best choice when the codes are then deflated.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from .backbones import (
    DEPTH,
    PATCH,
    PLACES,
    WIDTH,
    Linear,
    PackedDino,
    Rounded,
    attend,
    normed,
    patches_of,
    transform,
    with_places,
)

_DAMPING = 0.01
"""As a share of the inputs' mean variance: it holds the refitted weights near their first values."""
_COARSEST_ROW = 1000.0
"""Times the median row's step. An output that no photo excites would get a step that half precision cannot hold."""
_LARGEST_CODE = 127
_PLACE_LEVELS = 24
"""Each channel of the table of positions is rounded to this many levels on either side of zero."""
_PROBED_PHOTOS = 48
"""Enough to tell how much each output matters."""
_COLUMNS_AT_ONCE = 64


def folded_layers(weights: Mapping[str, Tensor]) -> dict[str, Linear]:
    """From the tensors of `facebook/dinov2-small`, named as in its file."""

    def pair(name: str) -> Linear:
        return Linear(weights[f"{name}.weight"], weights[f"{name}.bias"])

    def after_norm(norm: Linear, layer: Linear) -> Linear:
        return Linear(layer.weight * norm.weight, layer.bias + layer.weight @ norm.bias)

    def scaled(layer: Linear, scale: Tensor) -> Linear:
        return Linear(layer.weight * scale[:, None], layer.bias * scale)

    first, table = weights["embeddings.position_embeddings"][0].T.tensor_split([1], dim=1)
    side = round(table.shape[1] ** 0.5)
    table = functional.interpolate(table.reshape(1, WIDTH, side, side), (PLACES, PLACES), mode="bicubic")
    places = torch.cat([first + weights["embeddings.cls_token"].view(WIDTH, 1), table[0].flatten(1)], dim=1)
    patches = pair("embeddings.patch_embeddings.projection")
    layers = {"places": Linear(places, torch.zeros(WIDTH)), "patches": Linear(patches.weight.flatten(1), patches.bias)}
    for block in range(DEPTH):
        at = f"encoder.layer.{block}"
        parts = [pair(f"{at}.attention.attention.{part}") for part in ("query", "key", "value")]
        qkv = Linear(torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts]))
        layers |= {
            f"{block}.qkv": after_norm(pair(f"{at}.norm1"), qkv),
            f"{block}.mix": scaled(pair(f"{at}.attention.output.dense"), weights[f"{at}.layer_scale1.lambda1"]),
            f"{block}.up": after_norm(pair(f"{at}.norm2"), pair(f"{at}.mlp.fc1")),
            f"{block}.down": scaled(pair(f"{at}.mlp.fc2"), weights[f"{at}.layer_scale2.lambda1"]),
        }
    return layers


def _sensitivities(layers: dict[str, Linear], pixels: Tensor) -> dict[str, Tensor]:
    """For each output of each layer: the root mean square change in the features, for noise of unit size in it."""
    names = [name for name in layers if name != "places"]
    squares = {name: torch.zeros_like(layers[name].bias) for name in names}
    tokens = 1 + pixels[0, 0].numel() // PATCH**2
    for photo in pixels[:_PROBED_PHOTOS].split(1):
        # A bias for each token gives the gradient at each token's output.
        biases = {name: layers[name].bias.repeat(tokens - (name == "patches"), 1).requires_grad_() for name in names}
        with torch.enable_grad():
            states = transform(photo, layers | {name: Linear(layers[name].weight, biases[name]) for name in names})
            features = torch.stack([normed(states[layer][:, 1:]) for layer in PackedDino.read_layers])
            slopes = torch.autograd.grad(features, list(biases.values()), torch.randn_like(features))
        for name, slope in zip(names, slopes, strict=True):
            squares[name] += slope.square().sum(0) / features.numel()
    return {name: (total / len(pixels[:_PROBED_PHOTOS])).sqrt() for name, total in squares.items()}


def round_layer(layer: Linear, inputs: Tensor, targets: Tensor, row_steps: Tensor) -> Rounded:
    """The layer that comes nearest to giving `targets` for `inputs`, with outputs as coarse as `row_steps`."""
    inputs, targets = inputs.flatten(0, 1), targets.flatten(0, 1)
    centred = inputs - inputs.mean(0)
    covariance = (centred.T @ centred).double() / len(inputs)
    covariance += _DAMPING * covariance.diagonal().mean() * torch.eye(len(covariance))
    inverse = torch.linalg.inv(covariance)
    misfit = targets - functional.linear(inputs, *layer)
    weight = (layer.weight + (misfit.T @ centred).double() / len(inputs) @ inverse).float()

    passed_on = torch.linalg.cholesky(inverse, upper=True).float()
    row_steps = row_steps.clamp(max=_COARSEST_ROW * row_steps.median())
    # They are stored in half precision, so the larger kind of step gives its overall size to the smaller.
    balance = (row_steps.median() / passed_on.diagonal().median()).sqrt()
    row_steps, column_steps = (row_steps / balance).half().float(), (passed_on.diagonal() * balance).half().float()
    codes = _codes(weight / row_steps[:, None], column_steps, passed_on / passed_on.diagonal()[:, None])
    result = Rounded(codes, row_steps, column_steps, layer.bias)
    return result._replace(bias=(targets.mean(0) - result.linear().weight @ inputs.mean(0)).half().float())


def _codes(weight: Tensor, steps: Tensor, passed_on: Tensor) -> Tensor:
    """Row j of `passed_on` says how the later columns make up for an error in column j."""
    columns, codes = weight.T.contiguous(), []
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        end, errors = min(start + _COLUMNS_AT_ONCE, len(columns)), []
        for j in range(start, end):
            codes.append((columns[j] / steps[j]).round().clamp(-_LARGEST_CODE, _LARGEST_CODE))
            errors.append(columns[j] - codes[-1] * steps[j])
            columns[j:end] -= passed_on[j, j:end, None] * errors[-1]
        columns[end:] -= passed_on[start:end, end:].T @ torch.stack(errors)
    return torch.stack(codes, dim=1).to(torch.int8)


@torch.no_grad()
def pack(layers: dict[str, Linear], pixels: Tensor, coarseness: float) -> dict[str, Rounded]:
    """Rounds every layer.

    Args:
        layers: From `folded_layers`.
        pixels: Normalised photos of the kind that the finder will see, whose sides are multiples of the patch.
        coarseness: How much the rounding of one weight may change the features. Doubling it saves up to a bit a weight.
    """
    sensitivities, places = _sensitivities(layers, pixels), layers["places"]
    steps = (places.weight.abs().amax(1) / _PLACE_LEVELS).half().float()
    codes = (places.weight / steps[:, None]).round().to(torch.int8)
    result = {"places": Rounded(codes, steps, torch.ones(codes.shape[1]), places.bias)}

    def both(name: str, inputs: Tensor, drift: Tensor | float = 0.0) -> Tensor:
        """Rounds a layer. Inputs and outputs are stacks: of the exact network's, and of the rounded one's."""
        exact = functional.linear(inputs[0], *layers[name])
        result[name] = round_layer(layers[name], inputs[1], exact + drift, coarseness / sensitivities[name])
        return torch.stack([exact, functional.linear(inputs[1], *result[name].linear())])

    grid = [n // PATCH for n in pixels.shape[2:]]
    embedded = both("patches", patches_of(pixels).expand(2, -1, -1, -1))
    tables = (places.weight, result["places"].linear().weight)
    tokens = torch.stack([with_places(*pair, grid) for pair in zip(embedded, tables, strict=True)])
    for block in range(DEPTH):
        attended = torch.stack([attend(qkv) for qkv in both(f"{block}.qkv", normed(tokens))])
        tokens += both(f"{block}.mix", attended, tokens[0] - tokens[1])
        hidden = functional.gelu(both(f"{block}.up", normed(tokens)))
        tokens += both(f"{block}.down", hidden, tokens[0] - tokens[1])
    return result
