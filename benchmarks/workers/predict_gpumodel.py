"""gpumodel's prediction, as a Python program calls it: from 8-bit pictures to probabilities."""

import sys

import numpy as np

import gpumodel
from gpumodel.engine import Device, DeviceSettings
from gpumodel.inference import PrecisionName
from gpumodel.version import VERSION
from workers.job import Job, work
from workers.sample import Sample


def main(job: Job, imported: str) -> None:
    # A model predicts in the precision of its training, so this is what a net that was fine-tuned here would take.
    device = Device("cpu", DeviceSettings(threads=job.threads))
    precision: PrecisionName = "bf16" if job.precision == "auto" and "bf16" in device.precisions else "fp32"
    model, sample = gpumodel.load(imported, device="cpu", precision=precision, threads=job.threads), Sample(job)
    sample.check(np.log(model.predict(sample.pictures).values))
    work(VERSION, [(f"{precision}, {device.vectors}", lambda: model.predict(sample.pictures))], job.minibatch)


if __name__ == "__main__":
    main(Job.given(), sys.argv[2])
