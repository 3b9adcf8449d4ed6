"""Writes the run's measurements as TensorBoard's events. Importing this needs the tensorboard package."""

import io
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from gpumodel.observers import events
from gpumodel.observers.base import Bystander
from gpumodel.observers.files import MeasuredModel
from gpumodel.runs import Histogram, Measurement

EVENTS_FOLDER = "tensorboard"


class BoardEvents(Bystander):
    model: MeasuredModel
    subject = "TensorBoard's events"

    def __init__(self, model: MeasuredModel) -> None:
        super().__init__(model)
        self._path: Path | None = None

    def record(self, event: events.Event) -> None:
        match event:
            case events.WorkBegan(folder):
                (folder / EVENTS_FOLDER).mkdir(exist_ok=True)
                self._path = folder / EVENTS_FOLDER / f"events.out.tfevents.{time.time():.6f}"
                self._write(file_version="brain.Event:2")
                # Tells a reader to forget what an earlier launch wrote past its checkpoint.
                self._write(step=self.state.get("step", 0) + 1, session_log=SessionLog(status=SessionLog.START))
            case events.Measured(measurement):
                values = _summary_values(measurement)
                if measurement.kind == "test":
                    values += [Summary.Value(tag=tag, image=_image(x)) for tag, x in self.model.get_images().items()]
                self._write(step=measurement.step, summary=Summary(value=values))
                self.state["step"] = measurement.step

    def _write(self, **fields: Any) -> None:
        if self._path:
            with self._path.open("ab") as file:
                RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


def _summary_values(measurement: Measurement) -> list[Any]:
    kind, numbers, histograms = measurement.kind, measurement.values.items(), measurement.histograms.items()
    values = [Summary.Value(tag=f"{kind}/{name}", simple_value=x) for name, x in numbers if math.isfinite(x)]
    return values + [Summary.Value(tag=f"{kind}/{name}", histo=_histogram(x)) for name, x in histograms]


def _histogram(histogram: Histogram) -> Any:
    low, high, counts = histogram.low, histogram.high, histogram.counts
    limits = np.linspace(low, high, len(counts) + 1)[1:]
    return HistogramProto(min=low, max=high, num=sum(counts), bucket_limit=limits.tolist(), bucket=counts)


def _image(pixels: NDArray[Any]) -> Any:
    from PIL import Image

    png = io.BytesIO()
    Image.fromarray(np.rint(pixels * 255).astype(np.uint8)).save(png, "PNG")
    height, width, *colours = pixels.shape
    return Summary.Image(
        height=height, width=width, colorspace=3 if colours else 1, encoded_image_string=png.getvalue()
    )
