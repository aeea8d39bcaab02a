"""What must hold for a run to be pushed to the Hub. It is checked before any time is spent on training."""

import argparse

from huggingface_hub import HfApi, ModelCard, ModelCardData, get_token
from huggingface_hub.utils import validate_repo_id

from .card import Lineage


def repository_of(args: argparse.Namespace) -> str:
    return str(args.hub_model_id or args.output_dir.resolve().name)


def check_hub(args: argparse.Namespace, lineage: Lineage) -> None:
    """Checks the id, the login and the licence, and then makes the repository, which shows that it can be written."""
    validate_repo_id(repository_of(args))
    if get_token() is None:
        raise ValueError("--push_to_hub needs a login: run `hf auth login`, or set HF_TOKEN")
    metadata = ModelCardData(**lineage.licence(args))
    try:
        ModelCard(f"---\n{metadata.to_yaml()}\n---\n").validate()
    except ValueError as error:
        raise ValueError(f"the Hub refuses the licence {metadata.license!r}: {error}") from error
    HfApi().create_repo(repository_of(args), private=not args.hub_public, exist_ok=True)
