"""Gives a model's weights today's task and scheduler settings, to train on from: `warm_start.py MODEL OUTPUT_DIR`.

Loading keeps the settings that a model was saved with, so that its outputs never change.
"""

import argparse
from pathlib import Path

import torch

from eda_diffusers import EDARestorationPipeline
from eda_diffusers.tasks.bias_field.recipe import BiasFieldRecipe
from eda_diffusers.tasks.metal.recipe import MetalRecipe
from eda_diffusers.tasks.shadow.recipe import ShadowRecipe
from eda_diffusers.training.arguments import parse_arguments

RECIPES = {recipe.task_class: recipe for recipe in (BiasFieldRecipe, MetalRecipe, ShadowRecipe)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("output_dir", type=Path)
parser.add_argument("--backbone", help="for shadows: start a new finder on this DINOv2")
parser.add_argument("--finder_from", help="for shadows: take the finder of this other model")
args = parser.parse_args()

source = EDARestorationPipeline.from_pretrained(args.model)
weights, backbone = source.task.state_dict(), args.backbone
if args.backbone or args.finder_from:
    weights = {name: weight for name, weight in weights.items() if not name.startswith("finder.")}
if args.finder_from:
    donor = EDARestorationPipeline.from_pretrained(args.finder_from).task
    weights |= donor.finder.state_dict(prefix="finder.")
    backbone = donor.config.backbone

recipe = RECIPES[type(source.task)]
torch.manual_seed(0)
pipeline = recipe(parse_arguments(recipe, ["--backbone", backbone] if backbone else []), torch.device("cpu")).build()
pipeline.task.load_state_dict(pipeline.task.state_dict() | weights)
pipeline.register_modules(unet=source.unet)
pipeline.save_pretrained(args.output_dir)
