"""Train or fine-tune CT metal artifact reduction: `accelerate launch examples/train_metal.py --help`."""

from eda_diffusers.training.loop import train
from eda_diffusers.training.metal import MetalRecipe

if __name__ == "__main__":
    train(MetalRecipe)
