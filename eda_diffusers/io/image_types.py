"""Reads DICOM's image type, which dcm2niix also copies into its sidecars."""

import re
from collections.abc import Iterable

_PARTS = {
    "a phase image": "P|PHASE|PHASE MAP|P_.*",
    "a real or imaginary image": "R|I|REAL|IMAGINARY|[RI]_.*",
    "a localizer": "LOCALIZER|SCOUT|TOPOGRAM",
    "a quantitative map": ".*MAP.*|E?ADC.*|FA|EXP|TENSOR.*|CALC_BVALUE|UNI|MTR|CBF|CBV|RCB[FV]|MTT|TTP|VELOCITY|"
    "FAT_FRAC.*|FF|Z_EFF|EFF_ATOMIC_NUM|ELECTRON_DENSITY|MAT_.*|TTEST|GLM",
    "a subtraction or a projection": "SUB|SUBTRACTION|SUBTRACTED|MIP.*|MINIP|MNIP|MAXIMUM|MINIMUM|PJN",
    "a screen capture or a report": "SCREEN SAVE|DOSE.*|.*PROTOCOL|CSA REPORT",
}
"""A match with any value rules the image out."""
_PLAIN = re.compile(
    "|M|M_.*|MAGNITUDE|OTHER|NONE|UNSPECIFIED|MIXED|AXIAL|HELICAL|VOLUME|WHOLE_BODY|CARDIAC.*|ATTENUATION|VMI|"
    "T1|T2|T2_STAR|PROTON_DENSITY|STIR|FLUID_ATTENUATED|DIFFUSION|FMRI|PERFUSION|ASL|TOF|ANGIO.*|DYNAMIC|CINE|"
    "(PRE|POST)_CONTRAST|REST|STRESS|STATIC|MULTIECHO|REALTIME|TAGGING|DIXON|W|F|IP|OP|WATER|FAT|(IN|OUT_OF)_PHASE|"
    "MPR|CSA MPR.*|REFORMATTED|RESAMPLED|AVERAGE|MEAN|COMPOSED|ND|NORM|DIS[23]D|GDC"
)
"""The third values of images whose brightness is the scanner's own signal."""
_MAP_NAME = re.compile(
    r"(?<![a-z])([ed]?adc|fa|colfa|cb[fv]|mtr|swim|qsm|ktrans|apparent diffusion|fractional aniso)(?![a-z\d])|maps?\b",
    re.IGNORECASE,
)
_LOCALIZER_NAME = re.compile(r"locali[sz]er|scout|survey|topogram|3[ -]?pl(ane)?[ _]loc", re.IGNORECASE)
_UNITS = re.compile(r"hz|rad(ians?)?|milliradials|deg(rees?)?|m?s|1/s|ppm|%|[cm]m/s(ec)?|.*m\^?2/s.*|m[gl]/.*")


def unfit_type(image_type: Iterable[str], description: str = "") -> str | None:
    """What an image of this type and series description is, unless it is known to be a plain one."""
    values = [str(value).strip().upper() for value in image_type]
    for what, pattern in _PARTS.items():
        if any(re.fullmatch(pattern, value) for value in values[2:]):
            return what
    if _LOCALIZER_NAME.search(description):
        return "a localizer, by its description"
    if values[:1] == ["DERIVED"] and _MAP_NAME.search(description):
        return "a quantitative map, by its description"
    if not _PLAIN.fullmatch("".join(values[2:3])):
        return f"of image type {values[2]}, which is not known to be a plain image"
    return None


def unfit_units(units: object) -> str | None:
    return f"a quantitative map, in {units}" if _UNITS.fullmatch(str(units).strip().lower()) else None
