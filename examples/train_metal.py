"""Train or fine-tune CT metal artifact reduction: `accelerate launch examples/train_metal.py --help`."""

from eda_diffusers import train
from eda_diffusers.tasks.metal.recipe import MetalRecipe

if __name__ == "__main__":
    train(MetalRecipe)
