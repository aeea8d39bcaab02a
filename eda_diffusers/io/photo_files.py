"""Photo files, through libvips, which keeps 16-bit colour and metadata in every format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    ".png": {"compression": 3},
    ".jpg": {"Q": 95},
    ".jpeg": {"Q": 95},
    ".webp": {"lossless": True, "effort": 1},
    ".tif": {"compression": "deflate"},
    ".tiff": {"compression": "deflate"},
}
MAX_PIXELS = 250_000_000


@dataclass
class PhotoFile:
    image: Any
    """The upright pyvips image, which decodes on demand."""

    @property
    def pixels(self) -> np.ndarray:
        import pyvips

        try:
            return np.asarray(self.image.numpy())
        except pyvips.Error as error:
            raise ValueError("the picture is truncated or damaged") from error

    @property
    def profile(self) -> bytes | None:
        return self.image.get("icc-profile-data") if self.image.get_typeof("icc-profile-data") else None

    def save(self, pixels: np.ndarray, path: Path) -> None:
        """Writes pixels of this file's size and type, with its profile, resolution and EXIF."""
        import pyvips

        suffix, source = path.suffix.lower(), self.image
        if suffix not in SAVE_OPTIONS:
            raise ValueError(f"a photo is saved as {', '.join(SAVE_OPTIONS)}, not as {path.name}")
        if suffix in (".jpg", ".jpeg") and source.hasalpha():
            raise ValueError("JPEG cannot hold this photo's alpha channel: save it as PNG, WebP or TIFF")
        if pixels.dtype.kind == "f" and not suffix.startswith(".tif"):
            raise ValueError("only TIFF can hold floating-point pixels")
        image = pyvips.Image.new_from_array(pixels)
        image = image.copy(interpretation=source.interpretation, xres=source.xres, yres=source.yres)
        for name in source.get_fields():
            if name in ("icc-profile-data", "xmp-data", "iptc-data") or name.startswith("exif-"):
                image.set_type(source.get_typeof(name), name, source.get(name))
        image.set_type(pyvips.GValue.gint_type, "orientation", 1)
        path.write_bytes(image.write_to_buffer(suffix, **SAVE_OPTIONS[suffix]))


def save_map(values: np.ndarray, path: Path) -> None:
    """Writes what was removed from a photo, as 32-bit floats."""
    import pyvips

    if path.suffix.lower() not in (".tif", ".tiff"):
        raise ValueError(f"a photo's degradation is saved as TIFF, which holds floats, not as {path.name}")
    path.write_bytes(pyvips.Image.new_from_array(values).write_to_buffer(".tif", compression="deflate"))


def open_photo(source: Path | bytes) -> PhotoFile:
    import pyvips

    content = source if isinstance(source, bytes) else source.read_bytes()
    try:
        image = pyvips.Image.new_from_buffer(content, "", fail_on="truncated")
    except pyvips.Error as error:
        raise ValueError("not a readable JPEG, PNG, WebP or TIFF picture") from error
    if image.interpretation in ("cmyk", "lab", "labs"):
        raise ValueError(f"{image.interpretation.upper()} is not supported: convert the photo to RGB")
    if image.get_n_pages() > 1 and not image.get("vips-loader").startswith(("jpeg", "uhdr")):
        raise ValueError(f"the file holds {image.get_n_pages()} pages or frames: save each as its own picture")
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width}×{image.height} is past the limit of {MAX_PIXELS // 10**6} megapixels")
    return PhotoFile(image.autorot())
