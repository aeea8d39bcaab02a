"""The model card of a training run. It holds no image and no local path."""

import re
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from .. import __version__
from ..pipelines.base import EDAPipeline
from ..pretrained import shipped_models
from .recipe import Recipe

_CALLS = {
    "photo": 'image = pipe("photo.png").images[0]',
    "volume": 'image = pipe("scan.nii.gz").images[0]',
    None: "image = pipe().images[0]",
}


def _text(value: Any) -> str:
    """A user's words as one line of Markdown that shows as typed."""
    return re.sub(r"([^\w\s,.;'/-]|_|^-)", r"\\\1", " ".join(str(value).split()))


def write_card(recipe: Recipe, pipeline: EDAPipeline, parent: EDAPipeline, steps: int, scores: dict[str, float]) -> str:
    """A model that was fine-tuned from `parent` inherits its licence, unless given one, and its data's terms."""
    args, task = recipe.args, getattr(pipeline, "task", None)
    inherited = ModelCard(parent.card or "---\n{}\n---\n", ignore_metadata_errors=True)
    dataset = "" if args.train_data_dir else getattr(args, "dataset_name", None) or ""
    on_hub = bool(dataset and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", dataset) and not Path(dataset).exists())
    data = _text(dataset) if on_hub else "local files" if args.train_data_dir or dataset else "simulated images"
    kind = "image-to-image" if task else "unconditional-image-generation"
    results = [
        EvalResult(kind, dataset if on_hub else "custom", "held-out part of the training data", name, round(value, 4))
        for name, value in scores.items()
    ]
    metadata = ModelCardData(
        model_name="EDA model",
        library_name="diffusers",
        pipeline_tag=kind,
        tags=["eda-diffusers"],
        license=args.license or inherited.data.get("license") or "unknown",
        license_name=None if args.license else inherited.data.get("license_name"),
        datasets=[dataset] if on_hub else None,
        base_model=parent.model_name if "/" in parent.model_name else None,
        eval_results=results,
    )
    origin = ""
    if args.pretrained_model_name_or_path:
        public = "/" in parent.model_name or parent.model_name in shipped_models()
        terms = re.search(r"^## Training data\n(.*?)(?=^## |\Z)", inherited.text, re.DOTALL | re.MULTILINE)
        origin = f"\nFine-tuned from {_text(parent.model_name) if public else 'a local model'}.\n"
        origin += f"Its card says of its own data:\n\n{terms[1].strip()}\n" if terms else ""
    table = "\n".join(f"| {name} | {value:.4g} |" for name, value in scores.items())
    medical = " This is research software, not a medical device." if task and task.modality else ""
    return f"""---
{metadata.to_yaml()}
---

# EDA model

{" ".join([recipe.summary, *recipe.notes])} Trained for {steps:,} steps with eda-diffusers {__version__}.

```python
from eda_diffusers import {type(pipeline).__name__}

pipe = {type(pipeline).__name__}.from_pretrained(".")
{_CALLS[task and task.medium]}
```

## Results

| On the held-out part of the training data | Score |
|---|---|
{table}

## Training data

Source: {data}. Terms: {_text(args.data_terms or "not stated")}.
{origin}
## Limits

The scores come from a few images like the training ones, and may not hold on others.{medical}
"""
