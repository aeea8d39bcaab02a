"""Photo files, through libvips, which keeps 16-bit colour and metadata. HEIC and BMP have readers of their own."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .photo_metadata import exif_without_thumbnail, iptc_without_thumbnail, is_ours, renewed_xmp

_JPEG = (".jpg", {"Q": 95})
_TIFF = (".tif", {"compression": "deflate"})
_VIPS_WRITERS: dict[str, tuple[str, dict[str, Any]]] = {
    ".png": (".png", {"compression": 3}),
    ".webp": (".webp", {"lossless": True, "effort": 1}),
    ".avif": (".avif", {"Q": 90, "effort": 1}),
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), _JPEG),
    **dict.fromkeys((".tif", ".tiff"), _TIFF),
}
_HEIC_SUFFIXES = (".heic", ".heif")
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis")
_HEIC_QUALITY = 90
SUFFIXES = (*_VIPS_WRITERS, *_HEIC_SUFFIXES, ".bmp")
MAX_PIXELS = 250_000_000
_UNREADABLE = "not a readable JPEG, PNG, WebP, TIFF, HEIC, AVIF or BMP picture"


@dataclass
class PhotoFile:
    image: Any
    """The upright pyvips image, which decodes on demand."""
    was_turned: bool

    @property
    def pixels(self) -> np.ndarray:
        import pyvips

        try:
            return np.asarray(self.image.numpy())
        except pyvips.Error as error:
            raise ValueError("the picture is truncated or damaged") from error

    def field(self, name: str) -> Any:
        return self.image.get(name) if self.image.get_typeof(name) else None

    @property
    def is_ours(self) -> bool:
        return is_ours(self.field("xmp-data"))

    def save(self, pixels: np.ndarray, path: Path, maker: str | None) -> None:
        """Writes pixels of this file's type, with its profile, resolution and metadata."""
        suffix = path.suffix.lower()
        if suffix not in SUFFIXES:
            raise ValueError(f"a photo is saved as {', '.join(SUFFIXES)}, not as {path.name}")
        if _VIPS_WRITERS.get(suffix) is _JPEG and self.image.hasalpha():
            raise ValueError("JPEG cannot hold this photo's alpha channel: save it as PNG, WebP or TIFF")
        if pixels.dtype.kind == "f" and _VIPS_WRITERS.get(suffix) is not _TIFF:
            raise ValueError("only TIFF can hold floating-point pixels")
        image = self._with_metadata(pixels, maker)
        if suffix in _VIPS_WRITERS:
            kind, options = _VIPS_WRITERS[suffix]
            path.write_bytes(image.write_to_buffer(kind, **options))
            return
        # libvips renews the EXIF block as it writes, so these formats take theirs from a PNG.
        with Image.open(io.BytesIO(image.write_to_buffer(".png", compression=0))) as picture:
            if suffix == ".bmp":
                return picture.save(path, "BMP")
            import pillow_heif

            picture.load()
            pillow_heif.from_pillow(picture).save(path, quality=_HEIC_QUALITY, xmp=image.get("xmp-data"))

    def _with_metadata(self, pixels: np.ndarray, maker: str | None) -> Any:
        import pyvips

        source, blob = self.image, pyvips.GValue.blob_type
        image = pyvips.Image.new_from_array(pixels)
        image = image.copy(interpretation=source.interpretation, xres=source.xres, yres=source.yres)
        if profile := self.field("icc-profile-data"):
            image.set_type(blob, "icc-profile-data", profile)
        if exif := self.field("exif-data"):
            image.set_type(blob, "exif-data", exif_without_thumbnail(exif))
        if iptc := self.field("iptc-data"):
            image.set_type(blob, "iptc-data", iptc_without_thumbnail(iptc))
        image.set_type(blob, "xmp-data", renewed_xmp(self.field("xmp-data"), maker))
        image.set_type(pyvips.GValue.gint_type, "orientation", 1)
        return image


def save_map(values: np.ndarray, path: Path) -> None:
    """Writes a map of a photo: a mask in any format, or floats as TIFF."""
    import pyvips

    writer = _VIPS_WRITERS.get(path.suffix.lower())
    if writer is None or (values.dtype.kind == "f" and writer is not _TIFF):
        raise ValueError(f"a photo's maps are saved as TIFF, which holds floats, or a mask as PNG; not as {path.name}")
    path.write_bytes(pyvips.Image.new_from_array(values).write_to_buffer(writer[0], **writer[1]))


def open_photo(source: Path | bytes) -> PhotoFile:
    import pyvips

    content = source if isinstance(source, bytes) else source.read_bytes()
    try:
        image = _decode(content)
    except (pyvips.Error, OSError, EOFError, ValueError, RuntimeError, Image.DecompressionBombError) as error:
        raise ValueError(_UNREADABLE) from error
    if image.interpretation in ("cmyk", "lab", "labs"):
        raise ValueError(f"{image.interpretation.upper()} is not supported: convert the photo to RGB")
    if image.get_n_pages() > 1 and not image.get("vips-loader").startswith(("jpeg", "uhdr")):
        raise ValueError(f"the file holds {image.get_n_pages()} pages or frames: save each as its own picture")
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width}×{image.height} is past the limit of {MAX_PIXELS // 10**6} megapixels")
    return PhotoFile(image.autorot(), bool(image.get_typeof("orientation")) and image.get("orientation") != 1)


def _decode(content: bytes) -> Any:
    import pyvips

    picture: Image.Image
    if content[:2] == b"BM":
        picture = Image.open(io.BytesIO(content))
    elif content[4:8] == b"ftyp" and any(brand in content[8:32] for brand in _HEIC_BRANDS):
        import pillow_heif

        picture = pillow_heif.open_heif(io.BytesIO(content)).to_pillow()  # Upright, and with its EXIF saying so.
    else:
        return pyvips.Image.new_from_buffer(content, "", fail_on="truncated")
    carrier = io.BytesIO()
    picture.save(carrier, "PNG", compress_level=0, exif=picture.info.get("exif") or b"")
    image = pyvips.Image.new_from_buffer(carrier.getvalue(), "").copy()
    if xmp := picture.info.get("xmp"):
        image.set_type(pyvips.GValue.blob_type, "xmp-data", xmp)
    return image
