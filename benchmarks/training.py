"""Times each task's training on generated data. Flags go to the training scripts: --mixed_precision bf16, say."""

import sys
import tempfile
import time

from eda_diffusers.training.bias_field import BiasFieldRecipe
from eda_diffusers.training.loop import train
from eda_diffusers.training.metal import MetalRecipe
from eda_diffusers.training.recipe import Recipe
from eda_diffusers.training.shadow import ShadowRecipe

WARM_UP, STEPS = 10, 30


def images_per_second(recipe: type[Recipe], flags: list[str]) -> float:
    starts, sizes = [], []

    class Timed(recipe):
        def batch(self, *arguments):
            starts.append(time.perf_counter())
            batch = super().batch(*arguments)
            sizes.append(len(batch.clean))
            return batch

    with tempfile.TemporaryDirectory() as folder:
        train(Timed, ["--output_dir", folder, "--max_train_steps", str(WARM_UP + STEPS + 1), *flags])
    return sum(sizes[WARM_UP:-1]) / (starts[-1] - starts[WARM_UP])


if __name__ == "__main__":
    recipes = {"MRI": (BiasFieldRecipe, []), "CT": (MetalRecipe, ["--simulations", "4"]), "Shadow": (ShadowRecipe, [])}
    rates = {name: images_per_second(recipe, flags + sys.argv[1:]) for name, (recipe, flags) in recipes.items()}
    print("| Task | Images a second |\n|---|---|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:.1f} |")
