"""One HTML page on an evaluation: the scores, the confusion matrix and the worst mistakes. It runs no script."""

import math
from collections import Counter
from collections.abc import Sequence

from gpumodel.inference import InferenceModel
from gpumodel.inference.evaluation import Examination
from gpumodel.inference.scores import ClassScores
from gpumodel.show.confusion import Confusions, classes_to_show
from gpumodel.show.markup import isolated, literal, page
from gpumodel.show.mistake_cards import worst_cases_section
from gpumodel.spreadsheet import Cell
from gpumodel.text import one_line
from providers.outputs import OutputPath

MOST_ROWS = 50
LONGEST_NAME, LONGEST_AXIS_NAME = 80, 24
HEADINGS = {"f1": "F1", "mae": "Mean absolute error", "rmse": "RMSE", "r2": "R²", "iou": "IoU", "psnr": "PSNR"}

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: white; margin: 1.5em auto; max-width: 84em;
       padding: 0 1em; }
p, h3, figcaption { overflow-wrap: anywhere; }
h1 { margin-bottom: 0; }
h2 { margin-bottom: 0.3em; }
.warning { border-left: 4px solid #c77700; padding-left: 0.6em; }
.figures { display: flex; flex-wrap: wrap; gap: 0.6em; }
.figures div { background: #f3f6fa; border-radius: 6px; padding: 0.5em 1em; }
dt { color: #555; }
dd { margin: 0; font-size: 1.3em; font-weight: 600; overflow-wrap: anywhere; }
.beside { display: flex; flex-wrap: wrap; gap: 0 3em; }
.beside section { max-width: 100%; }
.beside p { max-width: 34em; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: 0.25em 0.5em; border-bottom: 1px solid #ddd; text-align: right; }
th:first-child { text-align: left; }
tbody th { font-weight: normal; }
.scores tbody th { min-width: 6em; max-width: 22em; overflow-wrap: anywhere; }
.matrix td { text-align: center; min-width: 1.6em; padding: 0.25em; border: 1px solid #e4e4e4; }
.matrix th { font-weight: normal; white-space: nowrap; border: 0; text-align: right; }
.matrix thead th { vertical-align: bottom; text-align: center; padding: 0.4em 0; }
.matrix thead bdi { display: inline-block; writing-mode: vertical-rl; transform: rotate(180deg); }
.cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 26em), 1fr)); gap: 1em; }
article { border: 1px solid #ddd; border-radius: 6px; padding: 0.6em; break-inside: avoid; }
article h3 { font: 12px/1.35 ui-monospace, monospace; color: #444; margin: 0 0 0.5em; }
article p { margin: 0.2em 0 0; font-size: 13px; }
.panels { display: flex; gap: 0.4em; }
figure { flex: 1 1 0; min-width: 0; max-width: 256px; margin: 0; font-size: 13px; }
img { display: block; width: 100%; height: auto; margin-bottom: 0.2em; }
@media (max-width: 32em) {
  table { font-size: 11px; }
  th, td { padding: 0.25em 0.3em; }
  thead th { font-weight: normal; }
  .figures div { flex-grow: 1; }
}
.key { display: inline-block; width: 4em; height: 0.7em; }
"""


def write_page(out: OutputPath, examination: Examination, warnings: Sequence[str] = ()) -> None:
    model, scores = examination.model, examination.scores
    tables = [scores_section(scores.table())]
    if isinstance(scores, ClassScores):
        tables.append(_confusion_section(scores.confusions, model.head.titles))
    parts = [
        figures_list(scores.summary()),
        f'<div class="beside">{"".join(tables)}</div>',
        "" if examination.is_answered else worst_cases_section(model, examination.worst, scores.cases),
    ]
    save_page(out, model, examination.title, examination.left_out.count, warnings, parts)


def save_page(
    out: OutputPath, model: InferenceModel, data: str, left_out: int, warnings: Sequence[str], body: Sequence[str]
) -> None:
    notes = [*warnings, *([f"Left out, as unreadable or unlabelled: {left_out:,}."] if left_out else [])]
    parts = [
        "<h1>Evaluation</h1>",
        f"<p>{isolated(model.checkpoint.title)} on {isolated(data, 1000)}</p>",
        *(f'<p class="warning">{literal(note, 1000)}</p>' for note in notes),
        *body,
    ]
    with out.open() as file:
        file.write(page(f"Evaluation of {literal(model.checkpoint.source)}", STYLE, parts))


def figures_list(summary: Sequence[str]) -> str:
    """The lines that the command prints, each of which is a name, a colon and a value."""
    pairs = (line.split(": ", 1) for line in summary)
    items = "".join(f"<div><dt>{literal(name)}</dt><dd>{literal(value)}</dd></div>" for name, value in pairs)
    return f'<dl class="figures">{items}</dl>'


def scores_section(table: list[list[Cell]]) -> str:
    """A row for each class or target. Of many, those that do worst by the last column, such as F1."""
    headings, *rows = table
    kind, note = str(headings[0]), ""
    if (total := len(rows)) > MOST_ROWS:
        scored = [row for row in rows if (kind == "target" or row[1]) and not math.isnan(float(row[-1]))]
        rows = sorted(scored, key=lambda row: float(row[-1]))[:MOST_ROWS]
        note = f"<p>Shown: {len(rows)} of {total:,}, from the lowest {HEADINGS[str(headings[-1])]} in the data up.</p>"
    head = "".join(f"<th>{HEADINGS.get(str(name), str(name).capitalize())}</th>" for name in headings)
    body = "\n".join(
        f"<tr><th>{isolated(str(name), LONGEST_NAME)}</th><td>{'</td><td>'.join(map(score_text, cells))}</td></tr>"
        for name, *cells in rows
    )
    return _table_section(f"Each {kind}", note, "scores", head, body)


def score_text(cell: Cell) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return "-" if math.isnan(cell) else f"{cell:.4f}" if cell == 0 or 0.01 <= abs(cell) < 1e5 else f"{cell:.3g}"


def _confusion_section(counts: Confusions, names: Sequence[str]) -> str:
    shown, present = classes_to_show(counts)
    totals = Counter[int]()
    for (true, _), count in counts.items():
        totals[true] += count

    def heading(number: int) -> str:
        return f'<th title="{literal(names[number])}">{isolated(one_line(names[number], LONGEST_AXIS_NAME))}</th>'

    def cell(true: int, guess: int) -> str:
        if not (count := counts.get((true, guess), 0)):
            return "<td></td>"
        lightness, hue = 92 - 57 * count / totals[true], 212 if true == guess else 8
        colour = "white" if lightness < 55 else "black"
        return f'<td style="background:hsl({hue},70%,{lightness:.0f}%);color:{colour}">{count:,}</td>'

    note = "A row is a true class and a column a predicted one. The shade is the share of the true class."
    if len(shown) < present:
        note += f" These are the {len(shown)} most confused of {present:,} classes."
    rows = (
        f"<tr>{heading(true)}{''.join(cell(true, guess) for guess in shown)}</tr>" for true in shown if totals[true]
    )
    head = "<th></th>" + "".join(map(heading, shown))
    return _table_section("Confusion matrix", f"<p>{note}</p>", "matrix", head, "\n".join(rows))


def _table_section(title: str, note: str, kind: str, head: str, body: str) -> str:
    table = f'<table class="{kind}"><thead><tr>{head}</tr></thead><tbody>\n{body}\n</tbody></table>'
    return f'<section><h2>{title}</h2>{note}<div class="scroll">{table}</div></section>\n'
