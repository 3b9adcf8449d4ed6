"""One HTML file that needs no other, and has no script."""

import base64
import html
import io
import shlex
import sys
from collections.abc import Sequence

from gpumodel.compare.figures import Figures
from gpumodel.compare.plot import write_plot
from gpumodel.compare.sheet import Sheet, labels
from gpumodel.text import one_line
from gpumodel.version import VERSION

PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="generator" content="gpumodel {version}">
<title>{title}</title>
<style>
body {{ font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: white; margin: 2em auto; max-width: 84em;
       padding: 0 1em; }}
img {{ width: 100%; }}
.scroll {{ overflow-x: auto; }}
table {{ border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }}
th, td {{ text-align: left; vertical-align: top; padding: 0.3em 0.7em; border-bottom: 1px solid #ddd; }}
th {{ white-space: nowrap; }}
thead th {{ border-bottom: 2px solid #888; }}
tbody tr:hover {{ background: #f3f6fa; }}
summary {{ cursor: pointer; padding: 0.2em 0; }}
dl {{ display: grid; grid-template-columns: max-content 1fr; gap: 0.2em 1.5em; margin: 0.3em 0 1em 1.2em; }}
dt {{ color: #555; }}
dd {{ margin: 0; white-space: pre-wrap; overflow-wrap: anywhere; }}
</style>
</head>
<body>
<h1>{title}</h1>
<div class="scroll">
{table}
</div>
<h2>Curves</h2>
<img alt="Each run's metric by epoch, with a ring round its best" src="data:image/svg+xml;base64,{plot}">
<h2>Each run</h2>
{details}
</body>
</html>
"""


def report(sheet: Sheet, figures: Sequence[Figures]) -> str:
    from matplotlib import rc_context

    plot = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}):  # the browser has fonts for more scripts
        write_plot(figures, plot, "svg")
    return PAGE.format(
        version=VERSION,
        title=f"{len(figures)} run{'s' * (len(figures) != 1)}",
        table=_table(sheet),
        plot=base64.b64encode(plot.getvalue()).decode(),
        details="\n".join(map(_details, labels(figures), figures)),
    )


def _element(tag: str, text: str) -> str:
    """The only way by which users' text enters the page."""
    lines = (html.escape(one_line(line, sys.maxsize)) for line in text.splitlines())
    return f"<{tag}>" + "\n".join(lines) + f"</{tag}>"


def _table(sheet: Sheet) -> str:
    heading, *lines = sheet.texts()
    head = "".join(_element("th", text) for text in heading)
    rows = [_element("th", first) + "".join(_element("td", text) for text in rest) for first, *rest in lines]
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    return f"<table>\n<thead><tr>{head}</tr></thead>\n<tbody>\n{body}\n</tbody>\n</table>"


def _details(label: str, one: Figures) -> str:
    run = one.run
    facts = [("id", run.id), ("folder", str(run.folder)), ("seed", str(run.seed)), ("error", run.error)]
    facts += [("parent", run.parent.checkpoint if run.parent else ""), ("notes", run.notes)]
    for launch in run.launches:
        facts.append((launch.started[:19].replace("T", " "), f"{shlex.join(launch.command)}\non {launch.device}"))
    items = "".join(_element("dt", name) + _element("dd", text) for name, text in facts if text)
    return f"<details>{_element('summary', label)}<dl>{items}</dl></details>"
