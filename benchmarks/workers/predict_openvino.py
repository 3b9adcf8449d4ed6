"""OpenVINO's prediction, with fixed shapes: all threads on one piece of the minibatch, or a stream for each."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import openvino

from workers.job import Job, Step, work
from workers.sample import Sample, normalised, piece_sizes


def predictor(compiled: Any, pieces: list[Any], streams: int) -> Any:
    if streams == 1:
        request = compiled.create_infer_request()
        return lambda: [request.infer(piece, share_inputs=True)[0] for piece in pieces]
    queue, scores = openvino.AsyncInferQueue(compiled, 2 * streams), list(pieces)  # no stream waits for Python

    def keep(request: Any, number: int) -> None:
        scores[number] = request.get_output_tensor().data.copy()

    def predict() -> list[Any]:
        for number, piece in enumerate(pieces):
            queue.start_async(piece, number, share_inputs=True)
        queue.wait_all()
        return scores

    queue.set_callback(keep)
    return predict


def settings(job: Job) -> Iterator[tuple[str, Step]]:
    core, sample = openvino.Core(), Sample(job)
    model, inputs = core.read_model(job.file("model.onnx")), normalised(sample.pictures)
    common: dict[str, object] = {"INFERENCE_NUM_THREADS": job.threads}
    if job.precision == "fp32":
        common["INFERENCE_PRECISION_HINT"] = "f32"
    for streams in sorted({1, job.threads}):
        for size in piece_sizes(job.minibatch, streams):
            model.reshape([size, *inputs.shape[1:]])
            hints = {"PERFORMANCE_HINT": "LATENCY" if streams == 1 else "THROUGHPUT", "NUM_STREAMS": str(streams)}
            compiled = core.compile_model(model, "CPU", common | hints)
            predict = predictor(compiled, np.split(inputs, job.minibatch // size), streams)
            sample.check(np.concatenate(predict()))
            precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name().replace("f32", "fp32")
            yield f"{precision}, {streams} stream{'s' * (streams > 1)}, pieces of {size}", predict


if __name__ == "__main__":
    job = Job.given()
    work(openvino.__version__.partition("-")[0], settings(job), job.minibatch)
