"""Marks a DICOM file as derived from the one that it was, as PS3.3 asks."""

import copy

from pydicom import Dataset, uid

from .headers import strings

_STALE = (
    "SmallestImagePixelValue",
    "LargestImagePixelValue",
    "SmallestPixelValueInSeries",
    "LargestPixelValueInSeries",
    "IconImageSequence",
    "ExtendedOffsetTable",
    "ExtendedOffsetTableLengths",
)
"""Each describes the old pixels or their encoding."""
_ALWAYS_LOSSY = {
    uid.JPEGBaseline8Bit: "ISO_10918_1",
    uid.JPEGExtended12Bit: "ISO_10918_1",
    uid.JPEGLSNearLossless: "ISO_14495_1",
}
_SERIES_NUMBER_OFFSET = 1000
_LONG_STRING, _SHORT_TEXT = 64, 1024
"""The lengths of DICOM's types LO and ST."""
_SOURCE_PURPOSE = ("121322", "DCM", "Source image for image processing operation")
_RESTORATION = ("RESTORED", "99EDA", "Restored by a diffusion model")


def _item(**values: object) -> Dataset:
    item = Dataset()
    for keyword, value in values.items():
        setattr(item, keyword, value)
    return item


def _code(value: str, scheme: str, meaning: str) -> list[Dataset]:
    return [_item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def _reference(dataset: Dataset, **more: object) -> Dataset:
    return _item(ReferencedSOPClassUID=dataset.SOPClassUID, ReferencedSOPInstanceUID=dataset.SOPInstanceUID, **more)


def mark_derived(dataset: Dataset, series_uid: str, description: str) -> None:
    """Gives the file new UIDs and names its source. Call it while it still has its old transfer syntax."""
    kinds = strings(dataset.get("ImageType"))
    if "PerFrameFunctionalGroupsSequence" in dataset:
        dataset.ImageType = ["DERIVED", "PRIMARY", *kinds[2:]]  # An enhanced image is always PRIMARY.
        _name_source_frames(dataset)
    else:
        dataset.ImageType = ["DERIVED", "SECONDARY", *kinds[2:]]
        dataset.SourceImageSequence = [_reference(dataset)]
    if method := _ALWAYS_LOSSY.get(dataset.file_meta.TransferSyntaxUID):
        dataset.LossyImageCompression = "01"
        dataset.LossyImageCompressionMethod = dataset.get("LossyImageCompressionMethod") or method
    for keyword in _STALE:
        dataset.pop(keyword, None)

    dataset.SeriesInstanceUID = series_uid
    dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = uid.generate_uid()
    dataset.SeriesNumber = int(dataset.get("SeriesNumber") or 0) + _SERIES_NUMBER_OFFSET
    label = " restored"
    dataset.SeriesDescription = (dataset.get("SeriesDescription", "")[: _LONG_STRING - len(label)] + label).strip()
    text = f"{description}; research use only".encode("ascii", "replace").decode()
    if earlier := dataset.get("DerivationDescription"):
        text += f"; before that: {earlier}"
    dataset.DerivationDescription = text[:_SHORT_TEXT]


def _name_source_frames(dataset: Dataset) -> None:
    for element in dataset.iterall():
        if element.keyword == "FrameType":
            element.value = ["DERIVED", *element.value[1:]]
    for frame, groups in enumerate(dataset.PerFrameFunctionalGroupsSequence, 1):
        source = _reference(
            dataset, ReferencedFrameNumber=frame, PurposeOfReferenceCodeSequence=_code(*_SOURCE_PURPOSE)
        )
        step = _item(DerivationCodeSequence=_code(*_RESTORATION), SourceImageSequence=[source])
        groups.DerivationImageSequence = [*own_group(dataset, groups, "DerivationImageSequence"), step]
    unshare(dataset, "DerivationImageSequence")
    series = _item(SeriesInstanceUID=dataset.get("SeriesInstanceUID"), ReferencedSOPSequence=[_reference(dataset)])
    study = _item(StudyInstanceUID=dataset.get("StudyInstanceUID"), ReferencedSeriesSequence=[series])
    dataset.SourceImageEvidenceSequence = [*dataset.get("SourceImageEvidenceSequence", []), study]


def own_group(dataset: Dataset, frame_groups: Dataset, keyword: str) -> list[Dataset]:
    """A copy of a frame's functional group, which may have been shared."""
    shared = (dataset.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
    return [copy.deepcopy(item) for item in frame_groups.get(keyword) or shared.get(keyword) or []]


def unshare(dataset: Dataset, keyword: str) -> None:
    """Drops a shared functional group, once each frame has its own."""
    for shared in dataset.get("SharedFunctionalGroupsSequence") or []:
        shared.pop(keyword, None)
