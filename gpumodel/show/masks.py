"""Masks as colours and over their pictures, and the page of an evaluation of masks or target pictures."""

import colorsys

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpumodel.inference.pixelwise.evaluation import PixelExamination, Shown
from gpumodel.show.evaluation_page import figures_list, save_page, score_text, scores_section
from gpumodel.show.markup import embedded, isolated, literal
from gpumodel.show.overlay import as_picture
from providers.outputs import OutputPath
from providers.pixelwise.marks import TRANSPARENT, WHITE, channels_of
from providers.pixelwise.reading import IGNORED, MaskReading
from providers.pixelwise.task import Decoding, Pixels, PixelTask

OPACITY = 0.5
WRONG = (255, 0, 64)
UNLABELLED = (128, 128, 128)
HUE_STEP = 0.618  # of a turn, so that any few classes in a row lie far apart
MOST_IN_KEY = 50


def class_colours(reading: MaskReading) -> NDArray[np.uint8]:
    """(256, 3), by a class's place: the masks' own colours, or else black and then bright ones."""
    hues = (colorsys.hsv_to_rgb((0.12 + HUE_STEP * place) % 1, 0.9, WHITE) for place in range(IGNORED - 1))
    colours = np.array([(0, 0, 0), *hues, UNLABELLED], np.uint8)
    for place, own in enumerate(reading.own_colours):
        colours[place] = colours[place] if own < 0 else channels_of(np.array(own % TRANSPARENT))
    return colours


def _grey(picture: Pixels) -> Pixels:
    return Decoding(channels=1).read(picture, "")


def tinted(picture: Pixels, mask: Pixels, colours: NDArray[np.uint8]) -> Pixels:
    """The picture turns grey, so that a hue means a class. One whose colour is black is left clear."""
    under = Image.fromarray(_grey(picture)[..., 0]).convert("RGB")
    opacities = np.where(colours.any(axis=1), round(OPACITY * WHITE), 0).astype(np.uint8)
    over, opacity = (Image.fromarray(table[mask[..., 0]]) for table in (colours, opacities))
    return np.asarray(Image.composite(over, under, opacity))


def panels(shown: Shown, task: PixelTask) -> dict[str, Image.Image]:
    """The pictures of one case, by their titles."""
    if not task.reading:
        parts = {"Input": shown.picture, "Target": shown.truth, "Output": shown.guess}
    else:
        colours, is_wrong = class_colours(task.reading), (shown.truth != shown.guess) & (shown.truth != IGNORED)
        parts = {
            "Picture": shown.picture,
            "True": tinted(shown.picture, shown.truth, colours),
            "Predicted": tinted(shown.picture, shown.guess, colours),
            "Wrong pixels": np.where(is_wrong, np.array(WRONG, np.uint8), _grey(shown.picture) // 2),
        }
    return {title: as_picture(pixels) for title, pixels in parts.items()}


def write_pixel_page(out: OutputPath, examination: PixelExamination) -> None:
    model, task = examination.tiler.model, examination.tiler.task
    parts = [figures_list(examination.summary()), scores_section(examination.scores.table())]
    if examination.worst:
        parts.append(f"<h2>The {len(examination.worst):,} worst of {len(examination.each):,} pictures</h2>")
        parts += [_key(task.reading, model.class_names)] if task.reading else []
    for shown in examination.worst:
        figures = "".join(
            f"<figure>{embedded(picture, title)}<figcaption>{title}</figcaption></figure>"
            for title, picture in panels(shown, task).items()
        )
        score = f"{'Mean IoU' if task.reading else 'PSNR'} {score_text(shown.score)}"
        parts.append(
            f'<article><h3>{isolated(shown.name)}</h3><div class="panels">{figures}</div><p>{score}</p></article>'
        )
    save_page(out, model, examination.title, examination.left_out.count, (), parts)


def _key(reading: MaskReading, names: list[str]) -> str:
    entries = (
        f'<span class="key" style="width:1em;background:#{bytes(colour).hex()}"></span> {isolated(name)}'
        for name, colour in zip(names[:MOST_IN_KEY], class_colours(reading), strict=False)
        if colour.any()
    )
    return f"<p>{literal(reading.explanation())}</p><p>{' &nbsp; '.join(entries)}</p>"
