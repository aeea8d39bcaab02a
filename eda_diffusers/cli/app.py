"""`eda-diffusers app`."""

import argparse
import os
import signal
import tempfile
from importlib.util import find_spec

_SYSTEM_FONTS = ["system-ui", "sans-serif"]
"""Gradio's own would come from another host."""


def run(args: argparse.Namespace) -> int:
    if find_spec("gradio") is None:
        raise ValueError('the app needs Gradio: install eda-diffusers with its extra, as in `pip install ".[app]"`')
    for number in {signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)}:
        signal.signal(number, signal.default_int_handler)  # So that the uploads are deleted then too.
    with tempfile.TemporaryDirectory(prefix="eda-diffusers-") as uploads:
        os.environ.update(GRADIO_TEMP_DIR=uploads, GRADIO_ANALYTICS_ENABLED="False")
        import gradio

        from ..app import build_app

        build_app(args.model).launch(
            server_name="127.0.0.1",
            server_port=args.port,
            share=False,
            inbrowser=not args.no_browser,
            footer_links=[],
            ssr_mode=False,
            mcp_server=False,
            enable_monitoring=False,
            theme=gradio.themes.Default(font=_SYSTEM_FONTS, font_mono=["monospace"]),
        )
    return 0
