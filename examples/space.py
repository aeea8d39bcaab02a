"""The app as a Hugging Face Space: save this as a Gradio Space's app.py, with this package in its requirements.txt.

A Space is public unless you make it private, so do not drop patients' scans into one.
"""

from eda_diffusers.app import build_app

app = build_app()

if __name__ == "__main__":
    app.launch()
