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
from eda_diffusers.tasks.shadow.task import ShadowTask
from eda_diffusers.training.arguments import parse_arguments

RECIPES = {recipe.task_class: recipe for recipe in (BiasFieldRecipe, MetalRecipe, ShadowRecipe)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("output_dir", type=Path)
parser.add_argument("--unet_from", help="take the UNet of this other model, to join runs that trained different parts")
parser.add_argument(
    "--new_unet", nargs=argparse.REMAINDER, help="an untrained UNet, from the training flags that follow"
)
parser.add_argument("--finder_from", help="for shadows: take the finder of this other model")
parser.add_argument("--backbone", help="for shadows: put the finder's head, or else a new one, on this DINOv2")
args = parser.parse_args()

source = EDARestorationPipeline.from_pretrained(args.model)
recipe = RECIPES[type(source.task)]
torch.manual_seed(0)
pipeline = recipe(parse_arguments(recipe, args.new_unet or []), torch.device("cpu")).build()
unet_source = EDARestorationPipeline.from_pretrained(args.unet_from) if args.unet_from else source
if args.new_unet is None:
    pipeline.register_modules(unet=unet_source.unet)

if isinstance(source.task, ShadowTask):
    donor = EDARestorationPipeline.from_pretrained(args.finder_from).task if args.finder_from else source.task
    task = ShadowTask(backbone=args.backbone or donor.config.backbone)
    task.selector = source.task.selector
    task.materials = unet_source.task.materials
    if not args.backbone:
        task.finder = donor.finder
    elif donor.config.backbone:
        task.finder.take_head(donor.finder)
    pipeline.register_modules(task=task)
pipeline.save_pretrained(args.output_dir)
