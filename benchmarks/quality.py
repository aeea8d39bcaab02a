"""Scores a model as its card does, on a folder of test data. docs/benchmarks.md gives the folder's layout.

python benchmarks/quality.py mri DATA
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import quality_ct
import quality_mri
import quality_shadow
from scipy import stats

from eda_diffusers import EDARestorationPipeline

TASKS = {"mri": ("mri-bias", quality_mri), "ct": ("ct-metal", quality_ct), "shadow": ("shadow", quality_shadow)}
RANKED_PIXELS = 20_000
SUMMARIES = {"worst": np.max, "least": np.min}
"""A figure whose name starts with one of these is summed up so, and any other by its mean."""


def ensemble_scores(pipe: EDARestorationPipeline, module, folder: Path, size: int):
    """How well the uncertainty ranks the error in the degradation, and what the average gains."""
    for image, options, error_of, region in module.known_cases(folder):
        single, several = (pipe(image, ensemble_size=count, output_type="np", **options) for count in (1, size))
        errors = [np.abs(error_of(out))[region].ravel() for out in (single, several)]
        chosen = np.random.default_rng(0).integers(len(errors[1]), size=RANKED_PIXELS)
        doubt = several.uncertainties[0][region].ravel()
        yield "rank correlation of uncertainty and error", stats.spearmanr(doubt[chosen], errors[1][chosen])[0]
        yield "gain of the average, dB", 10 * np.log10(np.mean(errors[0] ** 2) / np.mean(errors[1] ** 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", help="the task's shipped model by default")
    parser.add_argument("--steps", type=int, help="the model's own by default")
    parser.add_argument("--ensemble_size", type=int, help="score an ensemble's uncertainty, and nothing else")
    args = parser.parse_args()
    default, module = TASKS[args.task]
    steps = {"default_num_inference_steps": args.steps} if args.steps else {}
    pipe = EDARestorationPipeline.from_pretrained(args.model or default, **steps)
    pipe.set_progress_bar_config(disable=True)

    figures = defaultdict(list)
    scores = (
        ensemble_scores(pipe, module, args.data, args.ensemble_size)
        if args.ensemble_size
        else module.scores(pipe, args.data)
    )
    for name, value in scores:
        figures[name].append(value)
    if not figures:
        parser.error(f"{args.data} holds none of the sets that docs/benchmarks.md lists")
    print("| Figure | Value | Cases |\n|---|---|---|")
    for name, values in figures.items():
        print(f"| {name} | {SUMMARIES.get(name.split()[0], np.mean)(values):.4g} | {len(values)} |")


if __name__ == "__main__":
    main()
