"""One visitor's files and results. It runs what `eda-diffusers restore` runs, and knows nothing of the page."""

import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from PIL import Image

from ..cli.outcomes import RESTORED, UNCHANGED
from ..cli.parser import make_parser
from ..cli.restore import prepare, restore_all
from ..io.photo import Photo
from ..io.volume_files import open_volume
from ..ops.draws import Draws
from ..pictures import colour
from ..pipelines.restoration import EDARestorationPipeline


@dataclass(frozen=True)
class Hints:
    """What the visitor has pointed at, in the upright photo's pixels."""

    points: tuple[tuple[int, int], ...] = ()
    strokes: np.ndarray | None = None


@dataclass
class Result:
    before: Any
    after: Any
    download: Path
    report: str


@dataclass
class Session:
    """Its files are deleted with it."""

    scratch: tempfile.TemporaryDirectory[str]
    inputs: list[Path] = field(default_factory=list)
    history: list[Hints] = field(default_factory=lambda: [Hints()])
    result: Result | None = None

    @classmethod
    def within(cls, folder: Path) -> Session:
        folder.mkdir(parents=True, exist_ok=True)
        return cls(tempfile.TemporaryDirectory(dir=folder))

    def _emptied(self, name: str) -> Path:
        folder = Path(self.scratch.name, name)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        return folder

    def take(self, uploads: list[Path]) -> None:
        """One file is an input by name, and several are a folder, such as a series or a scan with its sidecars."""
        self.inputs, self.history, self.result = [], [Hints()], None
        if len({upload.name for upload in uploads}) < len(uploads):
            raise ValueError("two of the files have the same name: drop one series at a time")
        folder = self._emptied("input")
        copies = [Path(shutil.copyfile(upload, folder / upload.name)) for upload in uploads]
        self.inputs = copies if len(copies) < 2 else [folder]

    def take_example(self, pipeline: EDARestorationPipeline) -> None:
        demo = pipeline.task.demo(Draws(0))
        if demo is None:
            raise ValueError(f"{pipeline.model_name} has no example")
        path = self._emptied("example") / ("example.png" if pipeline.task.medium == "photo" else "example.nii.gz")
        if pipeline.task.medium == "photo":
            colour(demo.degraded).save(path)
        else:
            nib.save(nib.Nifti1Image(demo.degraded, np.eye(4)), path)
        self.take([path])

    def restore(self, pipeline: EDARestorationPipeline, options: dict[str, Any]) -> None:
        """Raises the command's own error if the input is not restored."""
        self.result, output, hints = None, self._emptied("output"), self.history[-1]
        is_photo = pipeline.task.medium == "photo"
        argv = ["restore", f"--model={pipeline.model_name}", *map(str, self.inputs), "-o", f"{output}/restored/"]
        args = make_parser().parse_args(argv)
        vars(args).update({f"option_{name}": value for name, value in options.items()})
        if hints.points:
            args.option_points = list(hints.points)
        if hints.strokes is not None:
            args.mask = self._emptied("mask") / "mask.png"
            Image.fromarray(hints.strokes).save(args.mask)

        work = prepare(args, pipeline)
        if len(work.jobs) > 1:
            raise ValueError("the files hold several images: drop one at a time")
        outcomes = [*restore_all(pipeline, work.calls, args), *work.decided]
        lines = "\n".join(f"{outcome.input.name}: {outcome.summary}" for outcome in outcomes)
        if not outcomes or outcomes[0].status not in (RESTORED, UNCHANGED):
            raise ValueError(lines or "there is nothing to restore")
        [job] = work.jobs
        download = job.output
        if len(job.writes) > 1:
            download = Path(shutil.make_archive(str(output / "restored"), "zip", output / "restored"))
        sources: list[Any] = [job.item.source, job.output]
        before, after = (Photo.of(one).pixels if is_photo else open_volume(one).image for one in sources)
        self.result = Result(before, after, download, lines)
