"""The browser app. It needs the extra `app`."""

from .page import build_app

__all__ = ["build_app"]
