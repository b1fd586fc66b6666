"""Makes a picture one that the API accepts. A bad one would fail every later request."""

import io
import warnings
import zlib

from pi_agent.core.errors import AgentError
from pi_agent.core.messages import Image

MAX_SIDE = 2_000
MAX_ENCODED = 3_700_000  # just under 5 MB as base64
MAX_FILE = 64_000_000
_ACCEPTED = ("PNG", "JPEG", "GIF", "WEBP")
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*")  # PNG, JPEG, GIF and TIFF
_ORIENTATION = 0x0112


def looks_like_image(start: bytes) -> bool:
    """Whether a file that begins with these bytes is a picture."""
    is_webp = start[:4] == b"RIFF" and start[8:12] == b"WEBP"
    is_bmp = start[:2] == b"BM" and start[6:10] == bytes(4)
    return is_webp or is_bmp or start.startswith(_SIGNATURES)


def fit_image(data: bytes) -> Image:
    """Decode a picture, and scale or convert it only if it needs that."""
    import PIL.Image
    import PIL.ImageOps

    if data.startswith(b"\x89PNG"):
        data = _without_damaged_extras(data)
    try:
        with warnings.catch_warnings(action="ignore"):
            picture: PIL.Image.Image = PIL.Image.open(io.BytesIO(data), formats=(*_ACCEPTED, "BMP", "TIFF"))
            fits = max(picture.size) <= MAX_SIDE and len(data) <= MAX_ENCODED
            picture.draft(None, (MAX_SIDE, MAX_SIDE))
            picture.load()
            if fits and picture.format in _ACCEPTED and picture.getexif().get(_ORIENTATION, 1) == 1:
                return Image.from_bytes(data, f"image/{picture.format.lower()}")
            photo = picture.format in ("JPEG", "MPO")
            mode = "RGBA" if picture.has_transparency_data else "RGB"
            picture = PIL.ImageOps.exif_transpose(picture).convert(mode)
            picture.thumbnail((MAX_SIDE, MAX_SIDE))
    except PIL.UnidentifiedImageError:
        raise AgentError("The data is not a PNG, JPEG, GIF, WebP, BMP or TIFF image that can be decoded.") from None
    except Exception as error:  # decoders raise many kinds
        raise AgentError(f"The image cannot be decoded: {error}") from None
    kind = "jpeg" if photo else "png"
    while True:
        encoded = io.BytesIO()
        picture.save(encoded, kind, quality=85, compress_level=3)
        if encoded.tell() <= MAX_ENCODED:
            return Image.from_bytes(encoded.getvalue(), f"image/{kind}")
        if kind == "png" and picture.mode == "RGB":
            kind = "jpeg"
        else:
            picture = picture.resize((max(1, picture.width * 2 // 3), max(1, picture.height * 2 // 3)))


def _without_damaged_extras(png: bytes) -> bytes:
    """Drop each optional chunk with a wrong checksum, such as a colour profile.

    Viewers skip such a chunk, but Pillow refuses the file.
    """
    kept = [png[:8]]
    start = 8
    while png[start + 4 : start + 8].isalpha():
        chunk = png[start : start + 12 + int.from_bytes(png[start : start + 4])]
        if chunk[4:5].isupper() or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept.append(chunk)
        start += len(chunk)
    return b"".join([*kept, png[start:]])
