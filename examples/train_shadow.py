"""Train or fine-tune shadow removal: `accelerate launch examples/train_shadow.py --help`."""

from eda_diffusers.training.loop import train
from eda_diffusers.training.shadow import ShadowRecipe

if __name__ == "__main__":
    train(ShadowRecipe)
