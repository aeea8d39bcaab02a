"""Train or fine-tune restoration on your own pairs: `accelerate launch examples/train_restoration.py --help`."""

from eda_diffusers import train
from eda_diffusers.tasks.general.recipe import RestorationRecipe

if __name__ == "__main__":
    train(RestorationRecipe)
