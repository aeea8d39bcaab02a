"""What is restored, what is passed over, and what fails."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from dicom_files import AS_CT, image, put, series, stack
from helpers import BIASED, BODY, CT, MRI, SHADOW, files_in, is_corrected, save
from PIL import Image
from pydicom import uid


def typed(*values, derived=False):
    return {"ImageType": ["DERIVED" if derived else "ORIGINAL", "PRIMARY", *values]}


UNFIT_SERIES = {
    "Siemens phase": typed("P", "ND"),
    "Philips real": typed("R_FFE", "R", "FFE"),
    "Philips map": typed("T2 MAP", "T2", "UNSPECIFIED"),
    "ADC": typed("DIFFUSION", "ADC", derived=True),
    "MP2RAGE ratio": typed("M", "ND", "UNI", derived=True),
    "unknown": typed("STIFFNESS", derived=True),
    "named ADC": typed("OTHER", derived=True) | {"SeriesDescription": "dADC"},
    "component": {"ComplexImageComponent": "IMAGINARY"},
    "units": {"RescaleType": "Hz", "RescaleSlope": 1, "RescaleIntercept": 0},
    "localizer": {"SeriesDescription": "AAHead_Scout"},
    "dose report": {"SOPClassUID": uid.SecondaryCaptureImageStorage},
    "dose": {"SOPClassUID": uid.RTDoseStorage, "Modality": "RTDOSE"},
    "CT": AS_CT,
}


def test_a_study_gives_its_plain_series_and_a_reason_for_each_other(cli, tmp_path):
    source = series(tmp_path / "in" / "T2").parent
    for number, (name, values) in enumerate(UNFIT_SERIES.items()):
        series(source / name, BIASED[..., 6:8], SeriesInstanceUID=f"1.2.{number}", **values)
    phase = image(BIASED[..., 8], SeriesInstanceUID="1.2.99", Manufacturer="GE MEDICAL SYSTEMS")
    phase.private_block(0x43, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", 1)
    put(phase, source / "GE phase" / "IM00")
    (source / "T2" / "LOCKFILE").touch()
    assert cli(*MRI, source, "-o", tmp_path / "out", "--report", tmp_path / "report.json") == (0, [])
    assert {name.split("/")[0] for name in files_in(tmp_path / "out")} == {"T2"} and is_corrected(
        stack(tmp_path / "out")
    )
    assert all(f"/{name}" in cli.printed for name in (*UNFIT_SERIES, "GE phase", "T2/LOCKFILE"))
    assert cli.printed.endswith("1 restored, 0 unchanged, 16 passed over, 0 failed\n")
    [record] = [
        one for one in json.loads((tmp_path / "report.json").read_text())["inputs"] if one["status"] == "restored"
    ]
    assert record["field_range"][0] < 0.8 < 1.2 < record["field_range"][1] and record["summary"] in cli.printed


UNFIT_NAMES = "sub-1_T1map sub-1_ADC sub-1_UNIT1 sub-1_dseg sub-1_part-phase_T2starw sub-1_pet gre_e2_ph x_real x_fa"
FIT_NAMES = "sub-1_T1w sub-1_mt-on_MTR sub-1_magnitude1 phase_study_t1 mapping_pilot scan_2"


def test_names_sidecars_and_values_tell_what_a_volume_is(cli, tmp_path):
    source = tmp_path / "in"
    for name in (*UNFIT_NAMES.split(), *FIT_NAMES.split(), "typed", "hertz"):
        save(BIASED, source / f"{name}.nii")
    (source / "typed.json").write_text('{"ImageType": ["ORIGINAL", "PRIMARY", "P"]}')
    (source / "hertz.json").write_text('{"Units": "Hz"}')
    save(BODY.astype("u1"), source / "drawn.nii")
    save(BIASED - 1000, source / "hounsfield.nii")
    assert cli(*MRI, source, "-o", tmp_path / "out") == (0, [])
    assert files_in(tmp_path / "out") == sorted(f"{name}.nii" for name in FIT_NAMES.split())
    assert "6 restored, 0 unchanged, 13 passed over" in cli.printed


@pytest.mark.parametrize("kind", ["file", "series"])
def test_what_is_named_and_unfit_needs_force(cli, mri, tmp_path, kind):
    source = save(BIASED, tmp_path / "a_ADC.nii") if kind == "file" else series(tmp_path / "in", **UNFIT_SERIES["ADC"])
    status, [error] = cli(*MRI, source, "-o", tmp_path / "out.nii")
    assert status == 1 and "--force" in error and not (tmp_path / "out.nii").exists()
    assert cli(*MRI, source, "-o", tmp_path / "out.nii", "--force") == (0, [])
    with pytest.raises(ValueError, match="force=True"):
        mri(source)
    assert is_corrected(mri(source, force=True).images[0].get_fdata())


def test_earlier_outputs_are_passed_over_unless_they_are_named(cli, tmp_path):
    folder, scan = tmp_path / "in", save(BIASED, tmp_path / "in" / "scan.nii")
    for name in ("a.nii.gz", "b.mgz", "c.nrrd", "d.mha", "e.hdr"):
        assert cli(*MRI, scan, "-o", folder / name, "--save-degradation")[0] == 0
    assert cli(*MRI, series(tmp_path / "dicom"), "-o", folder / "series")[0] == 0
    assert cli(*MRI, folder, "-o", tmp_path / "out") == (0, []) and files_in(tmp_path / "out") == ["scan.nii"]
    assert cli(*MRI, folder / "b.mgz", folder / "series", "-o", tmp_path / "again") == (0, [])
    assert "2 restored" in cli.printed


def test_photos_of_every_format_are_restored_once(cli, photo, tmp_path):
    import pillow_heif

    (source := tmp_path / "in").mkdir()
    names = ["a.avif", "b.bmp", "c.heic", "d.jfif", "e.tif"]
    for name in names:
        (pillow_heif.from_pillow if name == "c.heic" else lambda same: same)(Image.fromarray(photo)).save(source / name)
    (source / "raw.cr2").write_bytes(b"raw")
    assert cli(*SHADOW, source, "-o", tmp_path / "out") == (0, []) and files_in(tmp_path / "out") == names
    assert "raw.cr2: passed over" in cli.printed and "5 restored" in cli.printed
    for name in names:
        picture = (
            pillow_heif.open_heif(tmp_path / "out" / name) if name == "c.heic" else Image.open(tmp_path / "out" / name)
        )
        assert np.asarray(picture).mean() > photo.mean() + 5
    (tmp_path / "out" / "b.bmp").unlink()  # It cannot hold a mark.
    assert cli(*SHADOW, tmp_path / "out", "-o", tmp_path / "twice")[0] == 1 and "4 passed over" in cli.printed


@pytest.mark.parametrize("content", [b"", bytes(300)])
def test_an_unreadable_file_among_slices_fails_their_series(cli, tmp_path, content):
    (series(tmp_path / "in") / "IM15").write_bytes(content)
    status, [error] = cli(*MRI, tmp_path / "in", "-o", tmp_path / "out")
    assert status == 1 and "IM15" in error and not (tmp_path / "out").exists()


def test_a_series_without_metal_is_copied_and_not_labelled(cli, screws, tmp_path):
    source = series(tmp_path / "in", screws.degraded.clip(max=900)[..., None].repeat(2, 2), **AS_CT)
    assert cli(*CT, source, "-o", tmp_path / "out") == (0, []) and "no metal found" in cli.printed
    assert all((tmp_path / "out" / path.name).read_bytes() == path.read_bytes() for path in source.iterdir())
    assert cli(*CT, source, "-o", tmp_path / "a.nii") == (0, []) and "1 unchanged" in cli.printed
    assert not nib.load(tmp_path / "a.nii").header["descrip"].item()


def test_a_name_cannot_move_the_terminals_cursor(cli, tmp_path):
    shutil.copy(save(BIASED, tmp_path / "in" / "a.nii"), tmp_path / "in" / "b\x1b[2J\n.nii")
    assert cli(*MRI, tmp_path / "in", "-o", tmp_path / "out") == (0, [])
    assert "\x1b" not in cli.printed and len(cli.printed.splitlines()) == 3
