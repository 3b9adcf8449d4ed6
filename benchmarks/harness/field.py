"""Who takes part in each race, and with which files and environment."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from gpumodel.errors import UserError
from gpumodel.version import VERSION
from harness.own_training import own_training
from harness.results import OURS, Entry, Race
from harness.turns import ROOT, Contestant, race
from harness.workloads import Workload
from workers.job import MARK, Job

Workers = dict[str, tuple[str, ...]]  # each peer's module, and its arguments

TRAINERS: Workers = {
    "torch": ("train_torch", "eager"),
    "compiled": ("train_torch", "compiled"),
    "tensorflow": ("train_tensorflow",),
    "jax": ("train_jax",),
}
PREDICTORS: Workers = {"openvino": ("predict_openvino",), "onnxruntime": ("predict_onnxruntime",)}
WITHOUT_TIMM = ("tensorflow", "jax")

# onnxruntime has no such switch.
HELD_TO_AVX2 = {
    "GPUMODEL_VECTORS": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "ORT_DISABLE_TELEMETRY": "1"}
SHARED_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def usual_peers(device: str, precision: str) -> list[str]:
    if device == "cuda":
        return ["compiled", "jax"]
    return ["torch", "compiled", "tensorflow", "openvino", *["onnxruntime"] * (precision != "avx2")]


def read_reports(lines: Iterable[str], entry: Entry) -> Iterator[int]:
    for line in lines:
        if line.startswith(MARK):
            report = json.loads(line.removeprefix(MARK))
            vars(entry).update(report.get("about", {}))
            yield report.get("images", 0)


@dataclass(frozen=True)
class Field:
    peer_python: Path
    peers: Sequence[str]
    cache: Path  # keeps timm's nets, and what torch.compile makes
    device: str
    threads: int
    precision: str  # auto, fp32 or avx2

    def races(self, work: Workload, modes: Sequence[str], rounds: int, seconds: float) -> Iterator[Race]:
        """Prediction is timed for timm's nets, on the CPU."""
        if not (modes := [mode for mode in modes if mode == "train" or (work.is_timms and self.device == "cpu")]):
            return
        precision = "auto" if self.precision == "auto" else "fp32"
        job = Job(work.net, work.side, work.classes, work.minibatch, self.device, self.threads, precision, None)
        with TemporaryDirectory() as scratch:
            imported = Path(scratch, "imported") if work.is_timms else None
            if imported:
                job = replace(job, folder=str(self._timm_files(job)))
                self._run(job, [sys.executable, "-m", "gpumodel", "import", str(job.folder), f"--out={imported}"])
            for mode in modes:
                own = replace(job, minibatch=1) if mode == "predict-one" else job
                if mode == "train":
                    contestants = self._trainers(work, own, Path(mkdtemp(dir=scratch)), imported)
                else:
                    ours = self._worker(OURS, sys.executable, own, "predict_gpumodel", str(imported))
                    contestants = [ours, *self._peers(PREDICTORS, own)]
                entries = race(contestants, rounds, seconds)
                entries[OURS].version = VERSION
                yield Race(work.net, mode, work.side, own.minibatch, entries)

    def _trainers(self, work: Workload, job: Job, folder: Path, imported: Path | None) -> list[Contestant]:
        options = f"--precision={job.precision}", f"--threads={job.threads}"
        ours = own_training(work, folder, job.device, *options, imported=imported)
        able = {name: words for name, words in TRAINERS.items() if not (imported and name in WITHOUT_TIMM)}
        return [replace(ours, environment=self._environment()), *self._peers(able, job)]

    def _peers(self, workers: Workers, job: Job) -> list[Contestant]:
        names = [name for name in workers if name in self.peers]
        return [self._worker(name, str(self.peer_python), job, *workers[name]) for name in names]

    def _worker(self, name: str, python: str, job: Job, module: str, *words: str) -> Contestant:
        command = python, "-m", f"workers.{module}", job.argument(), *words
        return Contestant(name, command, read_reports, self._environment(), queues_work=job.device == "cuda")

    def _environment(self) -> dict[str, str]:
        paths = os.pathsep.join(filter(None, [str(ROOT / "benchmarks"), os.environ.get("PYTHONPATH")]))
        compiled = self.cache / f"compiled-{self.precision}"
        own = {"PYTHONPATH": paths, "TORCHINDUCTOR_CACHE_DIR": str(compiled)}
        return dict(os.environ) | QUIET | SHARED_GPU | own | (HELD_TO_AVX2 if self.precision == "avx2" else {})

    def _timm_files(self, job: Job) -> Path:
        folder = self.cache / f"{job.net}-{job.side}"
        if not folder.exists():
            self.cache.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=self.cache) as scratch:
                (new := Path(scratch, "new")).mkdir()
                self._run(job, [str(self.peer_python), "-m", "workers.timm_files", job.argument(), str(new)])
                new.rename(folder)
        return folder

    def _run(self, job: Job, command: list[str]) -> None:
        done = subprocess.run(command, cwd=ROOT, env=self._environment(), capture_output=True, text=True)
        if done.returncode:
            reason = done.stderr.strip().rpartition("\n")[2]
            raise UserError(f"{job.net} cannot be timed. Name one of timm's nets that gpumodel imports. {reason}")
