"""Train or fine-tune shadow removal: `accelerate launch examples/train_shadow.py --help`."""

from eda_diffusers import train
from eda_diffusers.tasks.shadow.recipe import ShadowRecipe

if __name__ == "__main__":
    train(ShadowRecipe)
