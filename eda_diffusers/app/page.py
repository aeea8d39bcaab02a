"""The page: its controls, and what each does to a session."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from gradio.utils import get_upload_folder
from PIL import Image

from ..builtin import SUMMARY
from ..cli.common import load_pipeline
from ..cli.process import describe
from ..options import Option
from ..pipelines.restoration import EDARestorationPipeline
from ..pretrained import shipped_models
from . import views
from .session import Session

_FULL_RANGE = "full range"
_KEPT_SECONDS = 3600
"""Uploads and pictures older than this are deleted while the app runs."""
_HEIGHT = 520

Values = dict[Any, Any]
"""Gradio's values, by component."""


def build_app(models: Sequence[str] | None = None) -> gr.Blocks:
    """The app, ready to launch.

    Args:
        models: Shipped names, folders or Hub ids to offer. By default, the shipped models.

    Example:
        >>> build_app().launch()  # doctest: +SKIP
    """
    pipelines = {name: load_pipeline(name) for name in models or shipped_models(restoring=True)}
    for pipeline in pipelines.values():
        pipeline.set_progress_bar_config(leave=False)  # The page follows this bar.
    with gr.Blocks(title="eda-diffusers", analytics_enabled=False, delete_cache=(_KEPT_SECONDS, _KEPT_SECONDS)) as app:
        _Page(pipelines)
    return app  # type: ignore[no-any-return]


def _control(option: Option) -> Any:
    if option.limits:
        return gr.Slider(*option.limits, option.default, step=0.05, label=option.name, info=option.help, visible=False)
    return gr.Textbox(label=option.name, info=option.help, visible=False)


class _Page:
    def __init__(self, pipelines: dict[str, EDARestorationPipeline]) -> None:
        self.pipelines = pipelines
        numbers = {o.name: o for pipeline in pipelines.values() for o in pipeline.task.options if o.parse is float}
        self.session = gr.State()
        gr.Markdown(f"# eda-diffusers\n{SUMMARY} This is research software, not a medical device.")
        with gr.Row():
            with gr.Column(scale=1, min_width=300):
                self.model = gr.Radio(list(pipelines), value=next(iter(pipelines)), label="Model")
                self.files = gr.File(
                    file_count="multiple", label="A photo, a scan, or a DICOM series", height=170, elem_id="files"
                )
                self.example = gr.Button("Try an example")
                self.options = {name: _control(option) for name, option in numbers.items()}
                self.report = gr.Textbox(label="Report", interactive=False, lines=2, elem_id="report")
                self.download = gr.DownloadButton("Download the result", visible=False, variant="primary")
            with gr.Column(scale=3):
                with gr.Row():
                    self.compared = gr.ImageSlider(
                        label="Before and after",
                        format="png",
                        interactive=False,
                        height=_HEIGHT,
                        scale=3,
                        elem_id="compared",
                    )
                    self.removed = gr.Image(
                        label="Removed", format="png", interactive=False, height=_HEIGHT, scale=2, elem_id="removed"
                    )
                self._lay_out_scan_controls()
                self._lay_out_hints()
        self._connect()

    def _lay_out_scan_controls(self) -> None:
        with gr.Row(visible=False) as self.scan_controls:
            self.plane = gr.Radio(list(views.PLANES), value="axial", label="Plane", min_width=290)
            self.index = gr.Slider(0, 1, 0, step=1, label="Slice", min_width=220)
            self.preset = gr.Dropdown([_FULL_RANGE], label="Window", min_width=130)
            self.low, self.high = (gr.Number(label=name, min_width=80) for name in ("Black at", "White at"))

    def _lay_out_hints(self) -> None:
        with gr.Column(visible=False) as self.hint_controls:
            with gr.Tab("Click what to remove"):
                self.target = gr.Image(
                    show_label=False, interactive=False, buttons=[], height=_HEIGHT, elem_id="target"
                )
            with gr.Tab("Brush over it"):
                brush = gr.Brush(colors=["#ff3b30"], color_mode="fixed")
                self.editor = gr.ImageEditor(
                    show_label=False,
                    sources=(),
                    transforms=(),
                    layers=False,
                    brush=brush,
                    height=_HEIGHT,
                    elem_id="editor",
                )
                self.brushed = gr.Button("Remove what is brushed")
            self.undo = gr.Button("Undo")

    def _connect(self) -> None:
        viewing = {self.plane, self.index, self.preset, self.low, self.high}
        inputs = {self.session, self.model, *self.options.values(), *viewing}
        shown = {self.report, self.download, self.compared, self.removed, self.target, self.editor}
        outputs = {*inputs, *shown, self.files, self.scan_controls, self.hint_controls} - {self.model}

        def on(events: list[Any], handler: Callable[..., Values], *more: Any) -> None:
            # The pipelines hold state while they sample, so one event runs at a time.
            settings = {"api_visibility": "private", "concurrency_id": "pipelines", "show_progress_on": self.report}
            gr.on(events, handler, inputs | set(more), outputs, trigger_mode="always_last", **settings)

        on([gr.context.Context.root_block.load, self.model.input], self.choose_model)
        on([self.files.upload], self.upload, self.files)
        on([self.example.click], self.try_example)
        on([box.release if isinstance(box, gr.Slider) else box.submit for box in self.options.values()], self.restore)
        on([self.target.select], self.click)
        on([self.brushed.click], self.brush, self.editor)
        on([self.undo.click], self.take_back)
        on([self.plane.input], self.turn)
        on([self.preset.input], self.choose_window)
        on([self.index.input, self.low.input, self.high.input], self.look)

    # What the controls do

    def choose_model(self, values: Values) -> Values:
        offered = {option.name for option in self.pipelines[values[self.model]].task.options}
        controls = {box: gr.update(visible=name in offered) for name, box in self.options.items()}
        return (
            self._cleared("") | controls | {self.session: Session.within(Path(get_upload_folder())), self.files: None}
        )

    def upload(self, values: Values, progress: Any = gr.Progress(track_tqdm=True)) -> Values:  # noqa: B008
        uploads = [Path(name) for name in values[self.files]]
        return self._run(values, lambda session: session.take(uploads)) | {self.files: None}

    def try_example(self, values: Values, progress: Any = gr.Progress(track_tqdm=True)) -> Values:  # noqa: B008
        return self._run(values, lambda session: session.take_example(self.pipelines[values[self.model]]))

    def restore(self, values: Values, progress: Any = gr.Progress(track_tqdm=True)) -> Values:  # noqa: B008
        return self._run(values, lambda _: None) if values[self.session].inputs else {self.report: ""}

    def click(self, values: Values, event: gr.SelectData) -> Values:
        def add(session: Session) -> None:
            assert session.result is not None
            zoom = session.result.before.shape[1] / views.photo_picture(session.result.before).width
            x, y = (int(zoom * n) for n in event.index)
            session.history.append(replace(session.history[-1], points=(*session.history[-1].points, (x, y))))

        return self._run(values, add)

    def brush(self, values: Values) -> Values:
        def add(session: Session) -> None:
            assert session.result is not None
            painted = [layer[..., 3] > 0 for layer in values[self.editor]["layers"] if layer[..., 3].any()]
            if painted:
                strokes = np.asarray(Image.fromarray(np.any(painted, 0)).resize(session.result.before.shape[1::-1]))
                earlier = session.history[-1]
                strokes = strokes if earlier.strokes is None else strokes | earlier.strokes
                session.history.append(replace(earlier, strokes=strokes))

        return self._run(values, add)

    def take_back(self, values: Values) -> Values:
        return self._run(values, lambda session: session.history.pop() if len(session.history) > 1 else None)

    def turn(self, values: Values) -> Values:
        result, plane = values[self.session].result, values[self.plane]
        index, last = views.most_changed(result, plane), views.slice_count(result, plane) - 1
        slider = gr.update(value=index, maximum=max(last, 1), interactive=last > 0)
        return self.look(values | {self.index: index}) | {self.index: slider}

    def choose_window(self, values: Values) -> Values:
        presets = self.pipelines[values[self.model]].task.windows
        low, high = presets.get(values[self.preset]) or views.full_window(values[self.session].result)
        window = {self.low: low, self.high: high}
        return self.look(values | window) | window

    def look(self, values: Values) -> Values:
        window = (values[box] or 0 for box in (self.low, self.high))
        before, removed, after = views.slice_views(
            values[self.session].result, values[self.plane], int(values[self.index]), *window
        )
        return {self.compared: (before, after), self.removed: removed}

    # What the page then shows

    def _cleared(self, report: str) -> Values:
        hidden = {part: gr.update(visible=False) for part in (self.download, self.scan_controls, self.hint_controls)}
        return hidden | {self.report: report, self.compared: None, self.removed: None}

    def _run(self, values: Values, change: Callable[[Session], object]) -> Values:
        """Changes the session, restores its input and shows the result. Whatever a file does, the app goes on."""
        session, pipeline = values[self.session], self.pipelines[values[self.model]]
        task, offered = pipeline.task, {option.name for option in pipeline.task.options}
        try:
            change(session)
            typed = {name: values[box] for name, box in self.options.items() if name in offered}
            session.restore(pipeline, {name: float(value) for name, value in typed.items() if value not in ("", None)})
        except Exception as error:
            return self._cleared(describe(error))
        result = session.result
        shown = self._cleared(result.report) | {self.download: gr.update(value=str(result.download), visible=True)}
        if task.medium == "photo":
            before, removed, after = views.photo_views(result)
            shown |= {self.compared: (before, after), self.removed: removed}
            hints = {self.hint_controls: gr.update(visible=True), self.target: before, self.editor: before}
            return shown | hints if "points" in offered else shown
        presets = [*task.windows, _FULL_RANGE]
        shown |= self.choose_window(values | {self.preset: presets[0], self.index: 0})
        shown |= self.turn(values | {box: shown[box] for box in (self.low, self.high)})
        return shown | {
            self.preset: gr.update(choices=presets, value=presets[0]),
            self.scan_controls: gr.update(visible=True),
        }
