"""The commands and the Python API on an emulated card, sound and faulty."""

import re
from pathlib import Path

import numpy as np
import pytest

import gpumodel
from gpumodel import example
from gpumodel.runs import read_run
from providers import load_pickle, save_pickle
from tests.cuda.running import A100, T4, command
from tests.helpers.running import NEW_RUN, assert_same_run, refusal, run, saved

pytestmark = pytest.mark.usefixtures("small_project")


def last_test_error(log):
    return float(re.findall(r"Test output=+\s+(?:batch .*\s+)*\S+:\s+[\d.]+, ([\d.]+)", log)[-1])


def test_the_example_trains_on_the_tuned_kernels_to_the_cpus_error(monkeypatch, capsys):
    monkeypatch.setattr("gpumodel.engine.limits.GPU_SIDE", 16)  # the profile's large product takes over a minute here
    for name in "batches.meta", "data_batch_1", "data_batch_6":
        entries = load_pickle(example.FOLDER / "data" / name)
        few = {"data": entries["data"][:, :192], "labels": entries["labels"][:192]} if "labels" in entries else entries
        save_pickle(f"data/{name}", few)
    line = f"--data-path data --layer-path {example.FOLDER} --layer-def layers.cfg --layer-params params.cfg"
    line += " --train-range 1 --test-range 6 --seed 1 --mini 16 --epochs 3 --time-kernels 0"
    run(f"{line} --device cuda --save-file gpu --profile")
    log = "".join(capsys.readouterr())
    assert "passed its self-check" in log and "Warning" not in log
    assert re.search(r"conv2 +conv +mma", log) and re.search(r"norm2 +batch_norm +columns", log)
    cpu_log = command(f"train {line} --device cpu --save-file cpu")[1]
    assert abs(last_test_error(log) - last_test_error(cpu_log)) < 0.06
    assert last_test_error(command("train -f gpu --test-only --device cuda")[1]) == last_test_error(log) < 0.5


@pytest.mark.parametrize(("card", "precision"), [(T4, "fp16"), (A100, "bf16")])
def test_a_run_takes_its_cards_precision_and_resumes_exactly(emulator, card, precision):
    emulator.set(cards=card)
    run(f"{NEW_RUN} --device auto --epochs 2")
    run(f"{NEW_RUN} --device auto --save-file halves --self-check 0")
    run("--load-file halves --device auto --epochs 2")
    state, halves = saved(), saved("halves")
    assert state["engine_precision"] == precision and ("loss_scale" in state) == (precision == "fp16")
    np.testing.assert_equal([halves["layers"], halves.get("loss_scale")], [state["layers"], state.get("loss_scale")])


def test_a_run_in_fp16_goes_on_on_a_cpu(emulator, capsys):
    emulator.set(cards=T4)
    run(f"{NEW_RUN} --device cuda --precision fp16")
    run("--load-file run --epochs 2")
    assert "in fp32, since this device has no fp16" in capsys.readouterr().out


def test_a_faulty_kernel_is_named_in_one_line_for_each_op(emulator, capsys):
    emulator.plant("idle:LoadPixel")
    run(f"{NEW_RUN} --device cuda --precision fp32 --epochs 2")
    lines = [line for line in "".join(capsys.readouterr()).splitlines() if "GPU self-check:" in line]
    for line, layer in zip(lines, ["conv", "logprob"], strict=True):  # it loads the images, and the labels
        assert f"'pixels' for load of layer '{layer}' disagrees with the CPU" in line
    run(f"{NEW_RUN} --precision fp32 --epochs 2 --save-file cpu")
    got, expected = (saved(name)["layers"]["out"]["weights"][0] for name in ("run", "cpu"))
    np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize("card", [T4, A100])
@pytest.mark.parametrize("fault", ["idle:kernel", "nan:kernel", "launch:kernel", "illegal:cuDNN"])
def test_auto_says_why_and_gives_the_cpus_very_run(emulator, capsys, card, fault):
    emulator.set(cards=card)
    emulator.plant(fault)
    run(f"{NEW_RUN} --device auto")
    log = "".join(capsys.readouterr())
    assert "Not using the GPU, which failed its self-check: the kernel" in log and "Running on the CPU" in log
    run(f"{NEW_RUN} --save-file cpu")
    assert_same_run("run", "cpu")
    assert "the CPU" in read_run("run").launches[-1].device


def test_device_cuda_fails_and_saves_nothing(emulator, capsys):
    emulator.plant("idle:kernel")
    message = refusal(f"{NEW_RUN} --device cuda", capsys)
    assert "The GPU failed its self-check: the kernel 'plain' for" in message and "--device cpu" in message
    assert not list(Path("run").glob("*.safetensors"))


def test_prediction_is_checked(emulator):
    run(f"{NEW_RUN} --precision fp32")
    images = np.random.default_rng(0).integers(256, size=(5, 8, 8, 3), dtype=np.uint8)
    expected = gpumodel.load("run", device="cpu").predict(images).values
    emulator.plant("idle:kernel")
    with pytest.raises(gpumodel.UserError, match="failed its self-check"):
        gpumodel.load("run", device="cuda").predict(images)
    with pytest.warns(UserWarning) as warned:
        np.testing.assert_array_equal(gpumodel.load("run").predict(images).values, expected)
    assert "Not using the GPU" in str(warned[-1].message)
    status, log = command("evaluate run")
    assert (status, log.count("Warning: Not using the GPU")) == (0, 1)


def test_doctor_takes_a_step_on_each_gpu_every_time(emulator):
    emulator.set(cards=f"{T4} {A100}")
    status, report = command("doctor --require cuda")
    assert status == 0 and report.count("passed its self-check in") == 2 and "auto takes the GPU" in report
    assert re.findall(r"CUDA device\(s\) \d \((\w+)\), in (.*)", report) == [
        ("A100", "fp32, tf32, bf16, fp16"),
        ("T4", "fp32, fp16; bf16 is only emulated"),
    ]
    emulator.plant("idle:kernel")
    status, report = command("doctor")
    assert status == 0 and "failed: the kernel 'plain' for" in report and "auto takes the CPU" in report
    assert command("doctor --require cuda")[0] == 1


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_ranks_check_their_gpus_together(emulator, precision):
    pytest.importorskip("mpi4py")
    emulator.set(cards=f"{A100} {A100}")
    emulator.plant("nan:Head")
    status, log = command(f"train {NEW_RUN} --gpu 0,1 --precision {precision}")
    assert status == 0 and "2 ranks" in log and "passed its self-check" in log
    assert log.count("'head' for softmax+cost+cost_grad") == 1
    run(f"{NEW_RUN} --precision fp32 --save-file cpu")
    got, expected = (saved(name)["layers"]["out"]["weights"][0] for name in ("run", "cpu"))
    np.testing.assert_allclose(got, expected, atol=1e-3)


def test_ranks_take_the_cpu_if_nothing_agrees(emulator):
    pytest.importorskip("mpi4py")
    emulator.set(cards=f"{A100} {A100}")
    emulator.plant("idle:kernel")
    status, log = command(f"train {NEW_RUN} --gpu 0,1")
    assert status == 0 and "Not using the GPU" in log and "2 ranks, the first on the CPU" in log
    status, log = command(f"train {NEW_RUN} --gpu 0,1 --device cuda --save-file other")
    assert status == 1 and "the op has no other" in log
