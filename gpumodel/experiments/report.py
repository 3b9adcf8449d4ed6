"""Several runs' curves in one picture, and an HTML report that needs no other file and has no script."""

import base64
import html
import io
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from gpumodel.errors import UserError
from gpumodel.experiments.metrics import RunMetrics
from gpumodel.experiments.sheet import Sheet, labels
from gpumodel.runs.metadata import METADATA_FILE
from gpumodel.runs.metrics import METRICS_FILE
from gpumodel.runs.record import NOTES_FILE
from gpumodel.show import output
from gpumodel.show.curves import MOST_MARKED, quantity_at
from gpumodel.show.markup import page
from gpumodel.show.output import LITERAL
from gpumodel.text import one_line
from providers.outputs import OutputPath

SUFFIXES = (".csv", ".html", ".htm", *output.SUFFIXES)
COLOURS = 10  # matplotlib's cycle; later runs are grey
LABEL_WIDTH = 36
SETS = {"valid": "Validation", "test": "Test"}
SCORE_NAMES = {"f1": "F1"}
PLOT_DESCRIPTION = "Each run's metric by epoch, with a ring round its best"

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: white; margin: 2em auto; max-width: 84em;
       padding: 0 1em; }
img { width: 100%; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: 0.3em 0.7em; border-bottom: 1px solid #ddd; }
th { white-space: nowrap; }
thead th { border-bottom: 2px solid #888; }
tbody tr:hover { background: #f3f6fa; }
summary { cursor: pointer; padding: 0.2em 0; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0.2em 1.5em; margin: 0.3em 0 1em 1.2em; }
dt { color: #555; }
dd { margin: 0; white-space: pre-wrap; overflow-wrap: anywhere; }
"""


def check_format(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path} does not say which format to write. End it with one of: {', '.join(SUFFIXES)}")


def write_files(
    paths: Sequence[Path], sheet: Sheet, results: Sequence[RunMetrics], csv_style: str, force: bool
) -> None:
    """Writes each in the format of its suffix, once it is known that none would replace a file of the user's."""
    records = [one.run.folder / name for one in results for name in (METADATA_FILE, METRICS_FILE, NOTES_FILE)]
    for out in [OutputPath(path, "gpumodel runs", force=force, inputs=records) for path in paths]:
        suffix = out.path.suffix.lower()
        if suffix == ".csv":
            sheet.write_csv(out, csv_style)
            continue
        with out.open() as file:
            if suffix in output.SUFFIXES:
                _write_plot(results, file, suffix[1:])
            else:
                file.write(_page(sheet, results))


def _write_plot(results: Sequence[RunMetrics], file: BinaryIO, file_format: str) -> None:
    figure = output.file_figure()
    figure.set_size_inches(12, 4.8)
    figure.set_layout_engine("constrained")
    training, held_out = figure.subplots(1, 2, sharex=True, sharey=True)
    handles = []
    for rank, one in enumerate(results):
        colour, order = (f"C{rank}", 3 - rank / COLOURS) if rank < COLOURS else ("0.8", 2)
        for axes, curve in (training, one.train), (held_out, one.held_out):
            epochs, values = [point[0] for point in curve], [point[1] for point in curve]
            marker = "." if len(curve) <= MOST_MARKED else ""
            (line,) = axes.plot(epochs, values, color=colour, zorder=order, marker=marker, linewidth=1.3)
        handles.append(line)
        if one.best is not None and one.best_epoch is not None:
            held_out.plot(one.best_epoch, one.best, "o", color=colour, zorder=order, fillstyle="none", markersize=9)

    tested = [one for one in results if one.metric]
    training.set_title("Training")
    held_out.set_title(" or ".join(sorted({SETS.get(one.measured_on, "Test") for one in tested})) or "No tests yet")
    training.set_ylabel(one_line(", ".join(dict.fromkeys(_in_words(one.metric) for one in tested))), **LITERAL)
    for axes in training, held_out:
        axes.set_xlabel("Epoch")
        axes.grid(color="0.92")
        axes.spines[["top", "right"]].set_visible(False)

    names = labels(results)[:COLOURS] + [f"{len(results) - COLOURS} more"] * (len(results) > COLOURS)
    # The names go in afterwards, since a legend would drop those that start with an underscore.
    legend = figure.legend(handles[: len(names)], ["run"] * len(names), loc="outside right upper", frameon=False)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=one_line(name[::-1], LABEL_WIDTH)[::-1], **LITERAL)  # folders differ at their ends
    output.write_figure(figure, file, file_format)


def _in_words(metric: str) -> str:
    if place := re.fullmatch(r".*\[(\d+)\]", metric):
        return f"{quantity_at(int(place[1]))} ({metric})"
    return SCORE_NAMES.get(metric, metric.replace("-", " ").capitalize())


def _page(sheet: Sheet, results: Sequence[RunMetrics]) -> bytes:
    from matplotlib import rc_context

    plot = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}):  # the browser has fonts for more scripts
        _write_plot(results, plot, "svg")
    title = f"{len(results)} run{'s' * (len(results) != 1)}"
    parts = [
        f"<h1>{title}</h1>",
        f'<div class="scroll">\n{_table(sheet)}\n</div>',
        "<h2>Curves</h2>",
        f'<img alt="{PLOT_DESCRIPTION}" src="data:image/svg+xml;base64,{base64.b64encode(plot.getvalue()).decode()}">',
        "<h2>Each run</h2>",
        *map(_details, labels(results), results),
    ]
    return page(title, STYLE, parts)


def _element(tag: str, text: str) -> str:
    """Escapes a text and puts it in a tag. Users' text enters the page in no other way."""
    lines = (html.escape(one_line(line, sys.maxsize)) for line in text.splitlines())
    return f"<{tag}>" + "\n".join(lines) + f"</{tag}>"


def _table(sheet: Sheet) -> str:
    heading, *lines = sheet.texts()
    head = "".join(_element("th", text) for text in heading)
    rows = [_element("th", first) + "".join(_element("td", text) for text in rest) for first, *rest in lines]
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    return f"<table>\n<thead><tr>{head}</tr></thead>\n<tbody>\n{body}\n</tbody>\n</table>"


def _details(label: str, one: RunMetrics) -> str:
    run = one.run
    facts = [("id", run.id), ("folder", str(run.folder)), ("seed", str(run.seed)), ("error", run.error)]
    facts += [("parent", run.parent.checkpoint if run.parent else ""), ("notes", run.notes)]
    for launch in run.launches:
        facts.append((launch.started[:19].replace("T", " "), f"{shlex.join(launch.command)}\non {launch.device}"))
    items = "".join(_element("dt", name) + _element("dd", text) for name, text in facts if text)
    return f"<details>{_element('summary', label)}<dl>{items}</dl></details>"
