"""The pieces of a self-contained HTML page. Users' text enters one only through `literal`."""

import base64
import html
import io
import unicodedata
from collections.abc import Sequence

from PIL import Image

from gpumodel.version import VERSION

LONGEST_TEXT = 300
LARGEST_SIDE = 256
JPEG_QUALITY = 80
# These could turn the text round them, or make `gpj.exe` read as `exe.jpg`.
DIRECTION_MARKS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}

_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="generator" content="gpumodel {version}">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
{body}
</body>
</html>
"""


def page(title: str, style: str, parts: Sequence[str]) -> bytes:
    """A whole page, whose policy lets it run no script and fetch nothing. The arguments are HTML already."""
    return _PAGE.format(version=VERSION, title=title, style=style, body="\n".join(parts)).encode()


def literal(text: str, most: int = LONGEST_TEXT) -> str:
    """Escapes a text, for an element or a quoted attribute. A long one loses its middle.

    Control characters, and bytes of a file's name that are no text, are written out as Python would.
    """
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-(most // 2) :]}"
    return html.escape("".join(map(_visible, text)))


def _visible(letter: str) -> str:
    if "\udc80" <= letter <= "\udcff":
        return f"\\x{ord(letter) & 0xFF:02x}"
    is_control = unicodedata.category(letter) in ("Cc", "Cs") or unicodedata.bidirectional(letter) in DIRECTION_MARKS
    return ascii(letter)[1:-1] if is_control else letter


def isolated(text: str, most: int = LONGEST_TEXT) -> str:
    """A name within a sentence. One in Arabic or Hebrew would otherwise swap places with the numbers beside it."""
    return f"<bdi>{literal(text, most)}</bdi>"


def embedded(picture: Image.Image, description: str) -> str:
    """An image that the page itself holds, at a bounded size."""
    small, file = picture.copy(), io.BytesIO()
    small.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    small.save(file, "JPEG", quality=JPEG_QUALITY)
    source = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    return f'<img alt="{literal(description)}" width="{small.width}" height="{small.height}" src="{source}">'
