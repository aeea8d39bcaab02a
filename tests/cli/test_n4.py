"""`eda-n4`, on the command lines that N4's callers build."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import BIASED, BODY, EVEN, is_corrected, save, voxels

from eda_diffusers.cli.n4 import main
from eda_diffusers.metrics import field_error

HALF = BODY & (np.arange(44) < 30)[:, None]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(BIASED, Path("mean_bzero.nii"), 5)
    save(HALF.astype("u1"), Path("mask.nii"), 5)


def n4(flags):
    return main(["-i", "mean_bzero.nii", *flags.split()])


def test_the_command_line_of_dwibiascorrect():
    assert n4("-d 3 -w mask.nii -o [corrected.nii,init_bias.nii] -s 4 -b [100,3] -c [1000,0.0]") == 0
    np.testing.assert_allclose(voxels("corrected.nii") * voxels("init_bias.nii"), BIASED, rtol=1e-5)
    assert field_error(voxels("corrected.nii"), EVEN, HALF) < 0.04


def test_nipypes_interface_runs_it(monkeypatch):
    monkeypatch.setenv("NO_ET", "1")  # nipype would look for a newer version of itself.
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    ants = pytest.importorskip("nipype.interfaces.ants")
    settings = {"bspline_fitting_distance": 200, "n_iterations": [50, 50, 30], "convergence_threshold": 1e-7}
    settings |= {"shrink_factor": 4, "histogram_sharpening": (0.3, 0.01, 200), "rescale_intensities": True}
    node = ants.N4BiasFieldCorrection(
        command="eda-n4", input_image="mean_bzero.nii", save_bias=True, copy_header=True, **settings
    )
    outputs = node.run().outputs
    assert is_corrected(voxels(outputs.output_image)) and sitk.ReadImage(outputs.bias_image).GetSize() == BIASED.shape


@pytest.mark.parametrize(
    "output", ["-o [ a b.nii , f.nii ]", "--output [a b.nii, f.nii]", "-v -o [a b.nii,f.nii] -t [ 0.15, 0.01 ]"]
)
def test_lists_may_be_spaced_or_not(output):
    assert n4(output) == 0 and is_corrected(voxels("a b.nii")) and Path("f.nii").exists()


def test_a_mask_limits_the_correction_and_by_default_restores_the_range():
    assert n4("-x mask.nii -o [scaled.nii,field.nii]") == n4("--mask-image mask.nii -r 0 -o plain.nii") == 0
    scaled, plain = voxels("scaled.nii"), voxels("plain.nii")
    np.testing.assert_array_equal(scaled[~HALF], BIASED[~HALF])
    np.testing.assert_allclose(plain[HALF], (BIASED / voxels("field.nii"))[HALF], rtol=1e-5)
    assert (scaled[HALF].min(), scaled[HALF].max()) == pytest.approx((BIASED[HALF].min(), BIASED[HALF].max()))
    assert np.corrcoef(scaled[HALF], plain[HALF])[0, 1] > 0.99999


def test_a_coarser_mesh_gives_a_stiffer_field(mri):
    assert n4("-b [2560] -o a.nii") == 0
    np.testing.assert_allclose(voxels("a.nii"), mri(BIASED, smoothness=4).images[0], rtol=1e-4)


def test_it_overwrites_an_output_and_never_an_input(capsys):
    assert n4("-o a.nii") == n4("-o a.nii") == 0
    assert n4("-o mean_bzero.nii") == n4("-x mask.nii -o [a.nii,mask.nii]") == n4("-d 2 -o a.nii") == 1
    errors = capsys.readouterr().err
    assert errors.count("never overwritten") == 2 and "-d 2" in errors
    np.testing.assert_array_equal(voxels("mean_bzero.nii"), BIASED)


def test_it_tells_its_version():
    assert subprocess.check_output([Path(sys.executable).with_name("eda-n4"), "--version"], text=True).startswith(
        "eda-n4 0."
    )
