"""Makes the output of a BIDS tree a derivatives data set."""

import json
import shutil
from pathlib import Path

from .. import __version__
from ..io.atomic import written_whole
from ..io.names import SIDECARS, inherited
from .jobs import Job

_DESCRIPTION = "dataset_description.json"
_BIDS_VERSION = "1.10.0"


def describe_derivatives(root: Path, output: Path, jobs: list[Job], model: str) -> None:
    """Adds the description, and the sidecars that scans inherit from higher folders. No file is replaced."""
    if not (root / _DESCRIPTION).is_file() or not output.is_dir():
        return
    if not (output / _DESCRIPTION).exists():
        description = {
            "Name": f"Restored with {model}",
            "BIDSVersion": _BIDS_VERSION,
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": "eda-diffusers", "Version": __version__, "Description": f"The model {model}."}],
        }
        with written_whole(output / _DESCRIPTION) as path:
            path.write_text(json.dumps(description, indent=2) + "\n")
    scans = [job.item.source for job in jobs if isinstance(job.item.source, Path) and job.output.exists()]
    for file in {file for scan in scans for suffix in SIDECARS for file in inherited(scan, suffix)}:
        if file.is_relative_to(root) and not (target := output / file.relative_to(root)).exists():
            with written_whole(target) as path:
                shutil.copyfile(file, path)
