"""The shipped models, and finding a model by name."""

import os
import re
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent


def shipped_models() -> list[str]:
    return sorted(index.parent.name for index in _HERE.glob("*/model_index.json"))


def locate(model: str | os.PathLike[str], **hub_options: Any) -> tuple[Path, str]:
    """A model's folder and its name. A shipped name wins over a folder of that name: write ./name for the folder."""
    if isinstance(model, str) and model in shipped_models():
        return _HERE / model, model
    folder = Path(model).expanduser()
    if (folder / "model_index.json").is_file():
        return folder, folder.resolve().name
    if folder.exists():
        raise FileNotFoundError(f"{model} is not a saved pipeline: it has no model_index.json")
    # A missing folder inside one that exists is a mistyped path, and its name is not sent to the Hub.
    if isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model) and not folder.parent.is_dir():
        from huggingface_hub import snapshot_download

        wanted = ["*.json", "*.safetensors", "README.md"]
        return Path(snapshot_download(model, allow_patterns=wanted, **hub_options)), model
    raise FileNotFoundError(f"no model {model}: give {', '.join(shipped_models())}, a saved folder, or a Hub id")
