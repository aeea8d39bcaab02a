"""Copies a trained pipeline into the package, in half precision: `python scripts/ship.py RUN_DIR NAME`.

The card that is already there stays, and its figures must then be brought up to date.
"""

import argparse
from pathlib import Path

import torch

import eda_diffusers
from eda_diffusers.training.run import trainable

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Path)
parser.add_argument("name", help="of a shipped model, or the absolute path of any other folder")
parser.add_argument("--sure", type=float, help="for shadows: how sure the finder must be, if not as in training")
parser.add_argument("--average_with", type=Path, help="an earlier stage of the run, to average the weights with")
args = parser.parse_args()

restores = (args.run / "task").is_dir()
kind = eda_diffusers.EDARestorationPipeline if restores else eda_diffusers.EDAGenerationPipeline
pipeline = kind.from_pretrained(args.run, torch_dtype=torch.float16)
pipeline.card = None
if args.average_with:
    earlier = trainable(kind.from_pretrained(args.average_with)).state_dict()
    for name, weight in trainable(pipeline).named_parameters():
        weight.data.copy_((weight.data + earlier[name]) / 2)
if args.sure:
    pipeline.task.register_to_config(sure=args.sure)
pipeline.save_pretrained(Path(__file__).parents[1] / "eda_diffusers" / "pretrained" / args.name)
