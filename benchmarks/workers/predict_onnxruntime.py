"""onnxruntime's prediction, with fixed shapes: all threads on one piece of the minibatch, or a stream for each.

Its CPU kernels are fp32.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnxruntime

from workers.job import Job, Step, work
from workers.sample import Sample, normalised, piece_sizes


def predictor(job: Job, pieces: list[Any], streams: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads // streams
    options.add_free_dimension_override_by_name("cases", len(pieces[0]))
    session = onnxruntime.InferenceSession(job.file("model.onnx"), options, ["CPUExecutionProvider"])
    each: Any = map if streams == 1 else ThreadPoolExecutor(streams).map
    return lambda: list(each(lambda piece: session.run(None, {"pictures": piece})[0], pieces))


def settings(job: Job) -> Iterator[tuple[str, Step]]:
    sample = Sample(job)
    for streams in sorted({1, job.threads}):
        for size in piece_sizes(job.minibatch, streams):
            predict = predictor(job, np.split(normalised(sample.pictures), job.minibatch // size), streams)
            sample.check(np.concatenate(predict()))
            yield f"fp32, {streams} stream{'s' * (streams > 1)}, pieces of {size}", predict


if __name__ == "__main__":
    onnxruntime.disable_telemetry_events()
    job = Job.given()
    work(onnxruntime.__version__, settings(job), job.minibatch)
