"""Train or fine-tune MRI bias field correction: `accelerate launch examples/train_bias_field.py --help`."""

from eda_diffusers.training.bias_field import BiasFieldRecipe
from eda_diffusers.training.loop import train

if __name__ == "__main__":
    train(BiasFieldRecipe)
