"""Pictures of costs, filters and predictions.

Each kind has a function that works out what to show, and one that draws it on a `Figure`. Neither knows of options or
of pyplot. `gpumodel.model.shownet` joins them to a command line.
"""

from gpumodel.show.curves import CostCurves, cost_curves, draw_cost
from gpumodel.show.filters import FilterSheet, draw_filters, filter_sheet
from gpumodel.show.output import ShowNetError, save_figure
from gpumodel.show.predictions import BatchPredictor, Predictions, draw_predictions

__all__ = [
    "BatchPredictor",
    "CostCurves",
    "FilterSheet",
    "Predictions",
    "ShowNetError",
    "cost_curves",
    "draw_cost",
    "draw_filters",
    "draw_predictions",
    "filter_sheet",
    "save_figure",
]
