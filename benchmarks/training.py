"""Times each task's training on generated data. Other flags go to the training scripts: --mixed_precision bf16, say."""

import argparse
import tempfile
import time

from eda_diffusers import Recipe, train
from eda_diffusers.tasks.bias_field.recipe import BiasFieldRecipe
from eda_diffusers.tasks.metal.recipe import MetalRecipe
from eda_diffusers.tasks.shadow.recipe import ShadowRecipe
from eda_diffusers.training.recipe import Validation

RECIPES = {"MRI": (BiasFieldRecipe, []), "CT": (MetalRecipe, ["--simulations", "4"]), "Shadow": (ShadowRecipe, [])}


def images_per_second(recipe: type[Recipe], steps: int, flags: list[str]) -> float:
    """The first quarter of the steps warm up."""
    starts, sizes = [], []

    class Timed(recipe):
        def batch(self, *arguments):
            starts.append(time.perf_counter())
            batch = super().batch(*arguments)
            sizes.append(len(batch.clean))
            return batch

        def validate(self, pipeline):
            return Validation({"nothing": 0.0}, 0.0)

    with tempfile.TemporaryDirectory() as folder:
        train(Timed, ["--output_dir", folder, "--max_train_steps", str(steps + 1), "--keep", "last", *flags])
    return sum(sizes[steps // 4 : -1]) / (starts[-1] - starts[steps // 4])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    args, more = parser.parse_known_args()
    rates = {name: images_per_second(recipe, args.steps, flags + more) for name, (recipe, flags) in RECIPES.items()}
    print("| Task | Images a second |\n|---|---|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:.1f} |")
