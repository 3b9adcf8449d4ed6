"""The README's chart: our lead over the best peer, with a panel for each mode."""

import io
import statistics
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from harness.results import MODES, TITLES, Race, Results

# The background is the page's, so these have as much contrast with white as with near black.
INK, AHEAD, BEHIND = "#777e87", "#2f81d6", "#c9701a"
STYLE: Any = {
    "font.size": 10,
    "svg.hashsalt": "gpumodel",  # the same results give the same file
    **dict.fromkeys(("text.color", "ytick.color", "axes.edgecolor"), INK),
}
ROW_INCHES = 0.3


def _draw_panel(panel: Axes, races: list[Race], nets: list[str], widest: float) -> None:
    for race in races:
        row, lead = nets.index(race.net), statistics.median(race.leads)
        panel.barh(row, lead, height=0.68, color=AHEAD if lead >= 1 else BEHIND, alpha=0.6)
        panel.plot([min(race.leads), max(race.leads)], [row, row], color=INK, linewidth=1.2)
        label = f"{lead:.2f}\N{MULTIPLICATION SIGN} {TITLES[str(race.best_peer)]}"
        panel.annotate(label, (max(*race.leads, 1), row), (5, 0), textcoords="offset points", va="center", size=9)
    rows = [nets.index(race.net) for race in races]
    panel.vlines(1, min(rows) - 0.5, max(rows) + 0.5, color=INK, linewidth=1, linestyle=":")
    panel.set_title(MODES[races[0].mode], loc="left", size=10, weight="bold")
    panel.set(xlim=(0, widest), ylim=(len(nets) - 0.5, -0.5), xticks=[])
    panel.set_yticks(range(len(nets)), nets)
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)


def chart(results: Results, format: str) -> bytes:
    """`format` is svg or png. Some race must have a lead."""
    races = [race for race in results.races if race.leads]
    nets = list(dict.fromkeys(race.net for race in races))
    by_mode = [own for mode in MODES if (own := [race for race in races if race.mode == mode])]
    longest = [max(1, *(lead for race in own for lead in race.leads)) for own in by_mode]
    label_room = 0.42 * sum(longest) * (1 if len(by_mode) > 1 else 0.7)
    widths = [bar + label_room for bar in longest]  # so that all panels have one scale
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9, 0.8 + ROW_INCHES * len(nets)), layout="constrained")
        panels = figure.subplots(1, len(by_mode), sharey=True, squeeze=False, width_ratios=widths)[0]
        for panel, own, width in zip(panels, by_mode, widths, strict=True):
            _draw_panel(panel, own, nets, width)
        figure.supxlabel(f"gpumodel's speed over the best peer's: median and range. {results.conditions}.", size=9)
        figure.savefig(
            file := io.BytesIO(), format=format, transparent=True, dpi=150, bbox_inches="tight", metadata={"Date": None}
        )
    return file.getvalue()
