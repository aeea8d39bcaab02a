"""The shipped models, and finding a model by name."""

import os
import re
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent


def shipped_models(restoring: bool = False) -> list[str]:
    """All of them, or those that restore images and do not generate them."""
    folders = [index.parent for index in _HERE.glob("*/model_index.json")]
    return sorted(folder.name for folder in folders if not restoring or (folder / "task").is_dir())


def locate(model: str | os.PathLike[str], pickles: bool = False, **hub_options: Any) -> tuple[Path, str]:
    """A model's folder and its name. A shipped name wins over a folder of that name: write ./name for the folder."""
    if isinstance(model, str) and model in shipped_models():
        return _HERE / model, model
    folder = Path(model).expanduser()
    if (folder / "model_index.json").is_file():
        return folder, folder.resolve().name
    if folder.exists():
        raise FileNotFoundError(f"{model} is not a saved pipeline: it has no model_index.json")
    # A path that starts with ./ or has more parts is no Hub id, so its name is not sent to the Hub.
    if isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model):
        from huggingface_hub import snapshot_download

        wanted = ["*.json", "*.safetensors", "README.md", *(["*.bin"] if pickles else [])]
        try:
            return Path(snapshot_download(model, allow_patterns=wanted, **hub_options)), model
        except OSError as error:
            cause = str(error).splitlines()[0]
            raise FileNotFoundError(f"no folder {model}, and the Hub gave no such model ({cause})") from error
    if str(model) in shipped_models():
        raise FileNotFoundError(f"no folder {model}: for the shipped model, give its name as a string and not a path")
    raise FileNotFoundError(f"no model {model}: give {', '.join(shipped_models())}, a saved folder, or a Hub id")
