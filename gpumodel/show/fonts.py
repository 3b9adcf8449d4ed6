"""Finds fonts for users' names. matplotlib's own has no Chinese, Japanese or Korean, and it looks for no other."""

from collections.abc import Iterable

NORMAL_WEIGHT = 400


def fonts_for(texts: Iterable[str]) -> tuple[list[str], set[str]]:
    """The installed families that add the letters which the usual font lacks, and the letters that none has."""
    from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font

    def lacking(path: str, letters: set[str]) -> set[str]:
        font = get_font(path)
        return {letter for letter in letters if not font.get_char_index(ord(letter))}

    missing = lacking(findfont(FontProperties()), {letter for text in texts for letter in text if not letter.isascii()})
    families = []
    # matplotlib's font of last resort has a box for every letter.
    upright = (font for font in fontManager.ttflist if font.style == "normal" and "Last Resort" not in font.name)
    for font in sorted(upright, key=lambda font: (font.weight != NORMAL_WEIGHT, font.name)):
        if not missing:
            break
        try:
            left = lacking(font.fname, missing)
        except (OSError, RuntimeError):  # removed or damaged since matplotlib listed it
            continue
        if left != missing:
            families.append(font.name)
            missing = left
    return families, missing
