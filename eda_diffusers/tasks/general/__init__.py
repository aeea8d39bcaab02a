"""Restoration of any paired degradation, in photos or in scans."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"photos": ["PatchTask", "PatternTask"], "scans": ["ScanTask"]}
)
