"""Packs a shadow model's DINOv2 into the model's own file: `pack_finder.py MODEL OUTPUT_DIR --photos_dir PHOTOS`.

The finder's head loses its view of the last blocks, so train it afterwards, with MODEL as its --teacher.
"""

import argparse
import random
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from eda_diffusers import EDARestorationPipeline
from eda_diffusers.io.pairs import list_images
from eda_diffusers.io.photo import Photo
from eda_diffusers.tasks.shadow.backbones import PACKED, PACKED_BYTES
from eda_diffusers.tasks.shadow.finder import normalised
from eda_diffusers.tasks.shadow.packing import folded_layers, pack
from eda_diffusers.tasks.shadow.task import ShadowTask

SIDE = 224
"""Smaller than the finder's view, since many photos with few patches each describe the layers' inputs better."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("output_dir", type=Path)
parser.add_argument("--photos_dir", type=Path, nargs="+", required=True, help="photos whose features are to be kept")
parser.add_argument("--count", type=int, default=160, help="how many of them to use")
parser.add_argument("--coarseness", type=float, default=1.95e-4, help="lower is more exact, until the codes do not fit")
args = parser.parse_args()

torch.manual_seed(0)
pipeline = EDARestorationPipeline.from_pretrained(args.model)
paths = [path for folder in args.photos_dir for path in list_images(folder)]
chosen = random.Random(0).sample(paths, min(args.count, len(paths)))
photos = torch.cat([Photo.of(path).resized([SIDE, SIDE]).expand(1, 3, SIDE, SIDE) for path in chosen])
layers = folded_layers(load_file(hf_hub_download(pipeline.task.config.backbone, "model.safetensors")))

task = ShadowTask.from_config(pipeline.task.config, backbone=PACKED)
used = task.finder.backbone.store(pack(layers, normalised(photos, photos), args.coarseness))
print(f"The codes fill {used / PACKED_BYTES:.1%} of their room.")

task.finder.take_head(pipeline.task.finder)
task.selector = pipeline.task.selector
pipeline.register_modules(task=task)
pipeline.save_pretrained(args.output_dir)
