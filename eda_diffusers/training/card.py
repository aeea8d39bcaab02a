"""The model card of a training run. It holds no image and no local path."""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from huggingface_hub import EvalResult, ModelCardData

from .. import __version__
from ..pipelines.base import EDAPipeline
from ..pipelines.cards import licence_of, training_data
from ..pretrained import shipped_models
from .checkpoints import Checkpoint
from .run import Run

_CALLS = {
    "photo": 'image = pipe("photo.png").images[0]',
    "volume": 'image = pipe("scan.nii.gz").images[0]',
    None: "image = pipe().images[0]",
}


@dataclass
class Lineage:
    """The model that a run started from. A fine-tuned model inherits its licence and its data's terms."""

    name: str | None = None
    """Its shipped name or Hub id, "" for a local folder, or None for a new model."""
    card: str | None = None

    @classmethod
    def of(cls, args: argparse.Namespace, start: EDAPipeline | None, checkpoint: Checkpoint | None) -> Self:
        if checkpoint and "lineage" in checkpoint.state:
            return cls(**checkpoint.state["lineage"])
        if start is None:
            return cls()
        is_public = (
            "/" in start.model_name or args.pretrained_model_name_or_path == start.model_name in shipped_models()
        )
        return cls(start.model_name if is_public else "", start.card)

    def licence(self, args: argparse.Namespace) -> dict[str, str]:
        inherited = {"license": "unknown"} | licence_of(self.card)
        return inherited if args.license in (None, inherited["license"]) else {"license": args.license}


def _text(value: object) -> str:
    """A user's words as one line of Markdown that shows as typed."""
    return re.sub(r"([^\w\s,.;'/-]|_|^-)", r"\\\1", " ".join(str(value).split()))


def _hub_dataset(args: argparse.Namespace) -> str | None:
    name = None if getattr(args, "train_data_dir", None) else getattr(args, "dataset_name", None)
    return name if name and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not Path(name).exists() else None


def _origin(lineage: Lineage) -> str:
    if lineage.name is None:
        return ""
    terms = training_data(lineage.card or "")
    said = f"Its card says of its own data:\n\n{terms}\n" if terms else ""
    return f"\nFine-tuned from {_text(lineage.name) or 'a local model'}.\n{said}"


def write_card(run: Run, lineage: Lineage) -> str:
    """The card of the run's best weights."""
    assert run.first_score is not None and run.best_score is not None
    recipe, args, first, best = run.recipe, run.recipe.args, run.first_score, run.best_score
    task, pipeline_class = getattr(run.best, "task", None), type(run.best).__name__
    kind, dataset = "image-to-image" if task else "unconditional-image-generation", _hub_dataset(args)
    is_local = getattr(args, "train_data_dir", None) or getattr(args, "dataset_name", None)
    source = _text(dataset) if dataset else "local files" if is_local else "simulated images"
    cases = "validation data" if getattr(args, "validation_data_dir", None) else "held-out part of the training data"
    metadata = ModelCardData(
        model_name="EDA model",
        library_name="diffusers",
        pipeline_tag=kind,
        tags=["eda-diffusers"],
        datasets=[dataset] if dataset else None,
        base_model=lineage.name if "/" in (lineage.name or "") else None,
        eval_results=[
            EvalResult(kind, dataset or "custom", cases, name, round(x, 4)) for name, x in best.scores.items()
        ],
        **lineage.licence(args),  # type: ignore[arg-type]
    )
    history = f"Trained for {best.step:,} steps with eda-diffusers {__version__}."
    if best.step == first.step < run.step:
        history = (
            f"{run.step - first.step:,} steps of training did not beat the starting model, so these are its weights."
        )
    table = "\n".join(f"| {name} | {first.scores[name]:.4g} | {value:.4g} |" for name, value in best.scores.items())
    medical = " This is research software, not a medical device." if task and task.medium == "volume" else ""
    return f"""---
{metadata.to_yaml()}
---

# EDA model

{" ".join([recipe.summary, *recipe.notes, history])}

```python
from eda_diffusers import {pipeline_class}

pipe = {pipeline_class}.from_pretrained(".")
{_CALLS[task and task.medium]}
```

## Results

| On the {cases} | Before training | This model |
|---|---|---|
{table}

## Training data

Source: {source}. Terms: {_text(args.data_terms or "not stated")}.
{_origin(lineage)}
## Limits

The scores come from a few images, by which the weights were also chosen, and may not hold on others.{medical}
"""
