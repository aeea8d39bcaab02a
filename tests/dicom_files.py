"""Writes small DICOM files. Every patient in them is made up."""

import numpy as np
import pydicom
from helpers import BIASED
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

AS_CT = {"Modality": "CT", "SOPClassUID": uid.CTImageStorage, "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"]}


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def image(pixels, z=0, **values):
    """An MR image of (X, Y) or (X, Y, frames) pixels, as slice z."""
    dataset = item(SOPClassUID=uid.MRImageStorage, SOPInstanceUID=uid.generate_uid(), Modality="MR", PatientID="P1")
    dataset.update({"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": "1.2.3.4", "SeriesNumber": 4})
    dataset.update({"InstanceNumber": z + 1, "ImageType": ["ORIGINAL", "PRIMARY", "M"], "PixelSpacing": [4, 4]})
    dataset.update({"ImagePositionPatient": [0, 0, 5 * z], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]})
    dataset.set_pixel_data(np.rint(pixels.T).astype("i2", order="C"), "MONOCHROME2", 16, generate_instance_uid=False)
    dataset.update(values)
    return dataset


def put(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    pydicom.dcmwrite(path, dataset, enforce_file_format=True)
    return path


def series(folder, volume=BIASED, name="IM{:02}", first=0, **values):
    for z in range(volume.shape[2]):
        put(image(volume[..., z], first + z, **values), folder / name.format(z))
    return folder


def enhanced(volume, parts, **values):
    """One file, with a copy of the volume for each of the parts, such as MAGNITUDE and PHASE."""
    dataset = image(np.concatenate([volume] * len(parts), 2), SOPClassUID=uid.EnhancedMRImageStorage, **values)
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "T1", "NONE"]
    del dataset.ImagePositionPatient
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, 5 * z])],
            MRImageFrameTypeSequence=[item(FrameType=dataset.ImageType, ComplexImageComponent=part)],
        )
        for part in parts
        for z in range(volume.shape[2])
    ]
    return dataset


def stack(folder, pattern="*"):
    """The slices below a folder, in the order of their names."""
    paths = sorted((path for path in folder.rglob(pattern) if path.is_file()), key=lambda path: path.name)
    return np.stack([pydicom.dcmread(path, force=True).pixel_array.T for path in paths], -1).astype(float)
