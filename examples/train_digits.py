"""Train Gaussian diffusion on MNIST: `accelerate launch examples/train_digits.py --help`."""

import sys

from eda_diffusers import train
from eda_diffusers.tasks.digits.recipe import VARIANTS, DigitsRecipe
from eda_diffusers.training.arguments import parse_arguments

if __name__ == "__main__":
    args = parse_arguments(DigitsRecipe, None)
    if args.variant:
        train(DigitsRecipe)
    elif args.push_to_hub:
        sys.exit("--push_to_hub needs one --variant")
    else:
        for variant in VARIANTS:
            train(DigitsRecipe, [*sys.argv[1:], "--variant", variant, "--output_dir", str(args.output_dir / variant)])
