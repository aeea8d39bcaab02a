"""Train or fine-tune MRI bias field correction: `accelerate launch examples/train_bias_field.py --help`."""

from eda_diffusers import train
from eda_diffusers.tasks.bias_field.recipe import BiasFieldRecipe

if __name__ == "__main__":
    train(BiasFieldRecipe)
