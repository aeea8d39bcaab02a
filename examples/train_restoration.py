"""Train or fine-tune restoration on your own pairs: `accelerate launch examples/train_restoration.py --help`."""

from eda_diffusers.training.loop import train
from eda_diffusers.training.restoration import RestorationRecipe

if __name__ == "__main__":
    train(RestorationRecipe)
