import json

import numpy as np
import pytest
import torch
from helpers import BODY, run, save, write_pairs
from PIL import Image

from eda_diffusers.io.pairs import find_examples
from eda_diffusers.simulation.anatomy import read_label_map
from eda_diffusers.tasks.general.recipe import RestorationRecipe


def test_bad_pairs_are_all_named_before_training(pairs, tmp_path):
    (pairs / "clean" / "3.png").write_text("not a picture")
    Image.new("RGB", (5, 5)).save(pairs / "degraded" / "5.png")
    with pytest.raises(ValueError, match="3: not a readable.*5: the degraded image has shape"):
        run(RestorationRecipe, tmp_path / "out", "--train_data_dir", pairs)
    (pairs / "clean" / "7.png").unlink()
    with pytest.raises(ValueError, match="7 has no clean image"):
        find_examples(pairs)


def test_istd_and_srd_layouts(tmp_path):
    istd = write_pairs(tmp_path / "ISTD" / "train", names=("train_A", "train_C"), count=2)
    assert [e["clean"] for e in find_examples(istd.parent)] == [istd / "train_C" / f"{i}.png" for i in range(2)]
    srd = write_pairs(tmp_path / "SRD" / "Train", names=("shadow", "shadow_free"), count=1)
    free = (srd / "shadow_free" / "0.png").rename(srd / "shadow_free" / "0_no_shadow.png")
    assert [e["clean"] for e in find_examples(srd.parent)] == [free]


def test_imagefolder_and_named_columns(pairs, tmp_path):
    rows = [{"hazy_file_name": f"degraded/{i}.png", "sharp_file_name": f"clean/{i}.png"} for i in range(12)]
    (pairs / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for source in ({"folder": pairs}, {"folder": None, "dataset_name": str(pairs)}):
        examples = find_examples(**source, columns=("hazy", "sharp", "mask"))
        assert len(examples) == 12 and examples[3]["clean"].read_bytes() == (pairs / "clean" / "3.png").read_bytes()
    with pytest.raises(ValueError, match="no column 'clean'"):
        find_examples(pairs)


SPREADSHEETS = {
    "semicolons": lambda text: text.replace(",", ";").encode(),
    "tabs in UTF-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "byte order mark": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows": lambda text: text.replace("/", "\\").encode("cp1252"),
    "accents apart, as on a Mac": lambda text: text.replace("é", "e\u0301").encode(),
    "title and empty rows": lambda text: f"My pairs,\n,\n{text},\n\n".encode(),
    "spaces and capitals": lambda text: text.replace(",", " , ").replace("clean_file_name", "Clean File Name").encode(),
}


@pytest.mark.parametrize("form", SPREADSHEETS)
def test_metadata_from_a_spreadsheet(pairs, form):
    (pairs / "clean" / "1.png").rename(pairs / "clean" / "café.png")
    text = "degraded_file_name,clean_file_name\ndegraded/0.png,clean/0.png\ndegraded/1.png,clean/café.png\n"
    (pairs / "metadata.csv").write_bytes(SPREADSHEETS[form](text))
    assert [example["clean"] for example in find_examples(pairs)] == [pairs / "clean/0.png", pairs / "clean/café.png"]


def test_labels_from_a_spreadsheet(tmp_path):
    (tmp_path / "labels.csv").write_text("Tissues\nLabel;Tissue class;T1 mean\n0;0;0\n7;2;96,5\n;;\n", "utf-8-sig")
    anatomy = read_label_map(save(7 * BODY.astype("u1"), tmp_path / "a.nii"), torch.device("cpu"))
    assert anatomy.t1[2] == 96.5 and np.array_equal(anatomy.labels, 2 * BODY)
