"""The part of the evaluation's page that shows the worst cases, and what in each spoke for the answer."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpumodel.inference import InferenceModel
from gpumodel.inference.explanation import Explainer, NoExplanation
from gpumodel.inference.mistakes import JudgedCase, WorstCases
from gpumodel.show.markup import embedded, isolated, literal
from gpumodel.show.overlay import COLOURS, as_picture, overlay
from providers.tasks import CLASSES, LABELS, REGRESSION

LONGEST_NAME = 80
MOST_LABELS_NAMED = 6
MOST_VALUES_NAMED = 5


class Panel(NamedTuple):
    """An output of one case that is worth explaining."""

    output: int
    remark: str


def worst_cases_section(model: InferenceModel, worst: WorstCases, scored: int) -> str:
    if not worst.count:
        return ""
    try:
        explainer = Explainer(model)
        method = _method(model, explainer)
    except NoExplanation as error:
        explainer, method = None, literal(str(error))
    heading, scope = _heading(model.task, worst, scored)
    cards = "\n".join(_card(model, explainer, worst, case) for case in worst.cases)
    return f'<h2>{heading}</h2>\n<p>{scope} {method}</p>\n<div class="cards">\n{cards}\n</div>'


def _heading(task: str, worst: WorstCases, scored: int) -> tuple[str, str]:
    shown = len(worst.cases)
    if not worst.wrong:
        return "No mistakes", f"Every case is right. Here are the {shown:,} with the highest loss."
    if task == REGRESSION:
        return "The largest errors", f"The {shown:,} of {scored:,} cases with the highest loss."
    count = f"{worst.wrong:,} of {scored:,} cases {'is' if worst.wrong == 1 else 'are'} wrong."
    which = f"Here are the {shown:,} with the highest loss." if shown < worst.wrong else "The highest loss is first."
    return "The worst mistakes", f"{count} {which}"


def _method(model: InferenceModel, explainer: Explainer) -> str:
    effect = "raises the prediction" if model.task == REGRESSION else "speaks for the answer named below it"
    if not model.preprocessor.takes_images:
        return (
            "Each table has the inputs, counted from 0, with the largest effect on the output named below it: "
            "the gradient times the value less its mean."
        )
    stops = ",".join(f"rgb({red},{green},{blue})" for red, green, blue in COLOURS)
    key = f'<span class="key" style="background:linear-gradient(90deg,{stops})"></span>'
    method = (
        f"Grad-CAM at {isolated(explainer.layer.name)}, {explainer.layer.shape.height_by_width}"
        if explainer.is_grad_cam
        else "the gradient times the input, since the net has no feature map"
    )
    return f"Each picture is the crop that the net saw. The light part {key} of an overlay {effect} ({method})."


def _card(model: InferenceModel, explainer: Explainer | None, worst: WorstCases, case: JudgedCase) -> str:
    titles, panels = model.head.titles, _panels(model.task, worst, case)
    maps = explainer.relevance([case.image] * len(panels), [panel.output for panel in panels]) if explainer else None
    seen, are_images = model.preprocessor.centres([case.image])[0], model.preprocessor.takes_images
    figures = [_figure(embedded(as_picture(seen), "The image"), f"Loss {case.loss:.3g}")] if are_images else []
    for place, panel in enumerate(panels):
        caption = f"{panel.remark}<br><b>{isolated(titles[panel.output], LONGEST_NAME)}</b>"
        if maps is None:
            content = ""
        elif are_images:
            content = embedded(overlay(seen, maps[place]), f"What speaks for {titles[panel.output]}")
            caption += "" if maps[place].max() > 0 else " <i>(no part speaks for it)</i>"
        else:
            content = _strongest_values(seen.ravel(), maps[place])
        figures.append(_figure(content, caption))
    notes = [] if are_images else [f"Loss {case.loss:.3g}"]
    notes += _label_notes(titles, worst, case) if model.task == LABELS else []
    return (
        f'<article><h3>{isolated(case.name)}</h3><div class="panels">{"".join(figures)}</div>'
        f"{''.join(f'<p>{note}</p>' for note in notes)}</article>"
    )


def _panels(task: str, worst: WorstCases, case: JudgedCase) -> list[Panel]:
    output, value = case.output, float(case.values[case.output])
    if task == REGRESSION:
        return [Panel(output, f"Predicted {value:.5g}, true {case.truth[output]:.5g}")]
    if task == CLASSES:
        others = np.delete(np.arange(len(case.values)), output)
        rival = int(others[case.values[others].argmax()]) if len(others) else output
        true = Panel(output, f"True, {value:.1%}")
        other = Panel(rival, f"{'Predicted' if case.is_wrong else 'Runner-up'}, {case.values[rival]:.1%}")
        return [other, true] if case.is_wrong else [true, other]
    roles = ("Missed", "Found") if output in case.truth else ("Rightly absent", "Wrongly found")
    return [Panel(output, f"{roles[value > worst.columns.threshold]}, {value:.1%}")]


def _label_notes(titles: list[str], worst: WorstCases, case: JudgedCase) -> list[str]:
    declared = np.setdiff1d(np.flatnonzero(case.values > worst.columns.threshold), worst.unannotated).tolist()

    def named(labels: list[int]) -> str:
        names = "; ".join(isolated(titles[label], LONGEST_NAME) for label in labels[:MOST_LABELS_NAMED])
        rest = len(labels) - MOST_LABELS_NAMED
        return f"{names} and {rest:,} more" if rest > 0 else names or "<i>none</i>"

    return [f"True: {named(case.truth)}", f"Predicted: {named(declared)}"]


def _strongest_values(values: NDArray[Any], relevance: NDArray[np.float32]) -> str:
    places = np.argsort(-abs(relevance), kind="stable")[:MOST_VALUES_NAMED]
    rows = (f"<tr><th>{i}</th><td>{values[i]:.4g}</td><td>{relevance[i]:+.3g}</td></tr>" for i in places)
    return f"<table><tr><th>Input</th><td>Value</td><td>Effect</td></tr>{''.join(rows)}</table>"


def _figure(content: str, caption: str) -> str:
    return f"<figure>{content}<figcaption>{caption}</figcaption></figure>"
