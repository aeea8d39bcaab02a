"""A pipeline's model card, which may be published only with the weights that it describes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

_SAMPLED_WEIGHTS = 16
"""From each tensor. Training changes all of them."""
_BARE_TEXT = """
# EDA model

Its scores and limits were not recorded.

```python
from eda_diffusers import {0}

pipe = {0}.from_pretrained(".")
```
"""


def fingerprint(modules: Iterable[object]) -> list[Tensor]:
    weights = [weight for part in modules if isinstance(part, nn.Module) for weight in part.parameters()]
    return [weight.detach()[(0,) * (weight.ndim - 1)].flatten()[:_SAMPLED_WEIGHTS].cpu().clone() for weight in weights]


@dataclass
class Card:
    text: str
    weights: list[Tensor] | None
    """The fingerprint of what it describes, or None if that was replaced as it was loaded."""

    def describes(self, weights: list[Tensor]) -> bool:
        """A change of precision does not count."""
        if self.weights is None or len(self.weights) != len(weights):
            return False
        return all(torch.equal(old.to(new.dtype), new) for old, new in zip(self.weights, weights, strict=True))


def training_data(card: str) -> str:
    """The body of a card's section on its data, which holds credit and terms that outlive the scores."""
    section = re.search(r"^## Training data\n(.*?)(?=^## |\Z)", card, re.DOTALL | re.MULTILINE)
    return section[1].strip() if section else ""


def licence_of(card: str | None) -> dict[str, str]:
    """The licence's fields in a card's metadata."""
    from huggingface_hub import ModelCard

    metadata = ModelCard(card or "---\n{}\n---\n", ignore_metadata_errors=True).data
    return {key: metadata.get(key) for key in ("license", "license_name") if metadata.get(key)}


def bare_card(pipeline_class: str, earlier: str | None) -> str:
    """A card without scores. The licence and data terms of an earlier card still bind what was made from it."""
    from huggingface_hub import ModelCardData

    metadata = ModelCardData(library_name="diffusers", tags=["eda-diffusers"], **licence_of(earlier))
    text = f"---\n{metadata.to_yaml()}\n---\n{_BARE_TEXT.format(pipeline_class)}"
    if terms := training_data(earlier or ""):
        text += f"\n## Training data\n\nIt was made from a model whose card says:\n\n{terms}\n"
    return text
