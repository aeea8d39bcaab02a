"""Takes out of a photo's metadata what would describe the old pixels, and marks the photo as ours."""

import re
from typing import Literal
from xml.dom import minidom
from xml.parsers.expat import ExpatError

from .facts import MAKER

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_OURS = "urn:eda-diffusers:1"
_STALE_XMP = (("http://ns.adobe.com/tiff/1.0/", "Orientation"), ("http://ns.adobe.com/xap/1.0/", "Thumbnails"))
_EMPTY_XMP = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_RDF}"/></x:xmpmeta>'
_EXIF_NAME, _EXIF_ENTRY_BYTES = b"Exif\0\0", 12
_PHOTOSHOP_THUMBNAIL = re.compile(rb"8BIM\x04[\x09\x0c]\x00\x00(.{4})", re.DOTALL)


def is_ours(xmp: bytes | None) -> bool:
    return f'restoredBy="{MAKER}'.encode() in (xmp or b"")


def renewed_xmp(xmp: bytes | None, maker: str | None) -> bytes:
    """XMP without an orientation or a thumbnail. What is not XML is dropped, since it may hold either."""
    try:
        document = minidom.parseString((xmp or b"").rstrip(b"\0"))
    except ExpatError:
        document = minidom.parseString(_EMPTY_XMP)
    for namespace, name in _STALE_XMP:
        for element in document.getElementsByTagNameNS(namespace, name):
            element.parentNode.removeChild(element)  # type: ignore[union-attr]
        for description in document.getElementsByTagNameNS(_RDF, "Description"):
            if description.hasAttributeNS(namespace, name):
                description.removeAttributeNS(namespace, name)
    for root in document.getElementsByTagNameNS(_RDF, "RDF")[:1] if maker else ():
        mark = document.createElement("rdf:Description")
        for key, value in {"xmlns:rdf": _RDF, "xmlns:eda": _OURS, "rdf:about": "", "eda:restoredBy": maker}.items():
            mark.setAttribute(key, value)  # type: ignore[arg-type]
        root.appendChild(mark)
    return "".join(node.toxml() for node in document.childNodes).encode()


def exif_without_thumbnail(exif: bytes) -> bytes:
    """Unlinks the directory that holds the thumbnail. libvips then leaves it out as it writes the block."""
    start = len(_EXIF_NAME) * exif.startswith(_EXIF_NAME)
    order: Literal["little", "big"] = "little" if exif[start : start + 2] == b"II" else "big"
    first = start + int.from_bytes(exif[start + 4 : start + 8], order)
    link = first + 2 + _EXIF_ENTRY_BYTES * int.from_bytes(exif[first : first + 2], order)
    return exif[:link] + bytes(4) + exif[link + 4 :]


def iptc_without_thumbnail(iptc: bytes) -> bytes:
    """Photoshop keeps a thumbnail of its own among the resources that hold IPTC data."""
    while found := _PHOTOSHOP_THUMBNAIL.search(iptc):
        size = int.from_bytes(found[1], "big")
        iptc = iptc[: found.start()] + iptc[found.end() + size + size % 2 :]
    return iptc
