"""A command that names a layer file and resumes a run."""

from pathlib import Path

import numpy as np
import pytest

from tests.helpers.old_pickles import old_checkpoint, old_layers
from tests.helpers.running import CONV, COST, FILES, HEAD, INPUTS, NEW_RUN, PLAIN_NET, refusal, run, saved, write_net

NORMED = f"{INPUTS} [conv] {CONV} inputs=data [norm] type=batchnorm inputs=conv keep=0.8 {HEAD.format('norm')} {COST}"


@pytest.mark.parametrize("line", [NEW_RUN, "--load-file run --layer-def layers.cfg"])
@pytest.mark.parametrize(
    ("edited", "message"),
    [
        (NORMED.replace("filters=4", "filters=6"), "filters of 'conv' is 6, and was 4"),
        (NORMED.replace("keep=0.8", "keep=0.5"), "keep of 'norm' is 0.5, and was 0.8"),
        (NORMED.replace("keep=0.8", "keep=0.8 neuron=relu"), "neuron of 'norm' is relu, and was unset"),
        (NORMED.replace("initW=0.05", "initW=0.1"), "initW of 'out'"),
        (NORMED.replace("inputs=data", "inputs=data gpu=0"), "gpu"),
        (PLAIN_NET, "lacks the layer 'norm'"),
    ],
    ids=range(6),
)
def test_an_edit_is_refused(line, edited, message, capsys):
    write_net(NORMED)
    run(NEW_RUN)
    write_net(edited)
    said = refusal(f"{line} --epochs 2", capsys)
    assert "layers.cfg is not the net of run/1.2" in said and message in said
    assert saved()["epoch"] == 1
    assert run("--load-file run --epochs 2").epoch == 2


def test_the_same_net_in_other_words_resumes():
    run(NEW_RUN)
    write_net(PLAIN_NET.replace("filters=4 filterSize=3", "filterSize=3 stride=1 filters=4").replace("0.005", "5e-3"))
    Path("copy.cfg").write_text("# A remark\n\n" + Path("layers.cfg").read_text(), newline="\r\n")
    assert run(f"{NEW_RUN} --layer-def copy.cfg --epochs 2").epoch == 2


@pytest.mark.parametrize(
    "option",
    [
        "--set a.filters=6 --set b.filters=6",
        "--conv-to-local a",
        "--unshare-weights b",
        "--set a.groups=6 --set a.randSparse=1 --set a.filterChannels=1 --set b.weightSource= --set b.filters=24",
    ],
)
def test_a_command_that_changes_its_net_can_be_repeated(option):
    twins = f"[a] {CONV} inputs=data [b] {CONV} inputs=data weightSource=a [sum] type=eltsum inputs=a,b"
    write_net(f"{INPUTS} {twins} {HEAD.format('sum')} {COST}")
    run(f"{NEW_RUN} {option}")
    assert run(f"{NEW_RUN} {option} --epochs 2").epoch == 2


def test_a_new_set_is_blamed_and_not_the_file(capsys):
    run(NEW_RUN)
    assert "--set conv.filters" in refusal(f"{NEW_RUN} --set conv.filters=6", capsys)


def test_the_runs_own_file_may_be_gone():
    run(NEW_RUN)
    Path("layers.cfg").unlink()
    assert run(f"{NEW_RUN} --epochs 2").epoch == 2


@pytest.mark.parametrize("version", [1, 2])
def test_cuda_convnets_checkpoint_is_held_against_the_file_too(version, capsys):
    state = {"epoch": 1, "batchnum": 1, "train_outputs": [], "test_outputs": []}
    Path("old").write_bytes(
        old_checkpoint(version, state | {"layers": old_layers(version, np.zeros((192, 3), "f"))}, {})
    )
    line = f"{FILES} --load-file old --train-range 1 --test-range 2 --test-only"
    gpu = "gpu=0" * (version == 2)
    plain = f"{INPUTS} [out] type=fc inputs=data outputs=3 {gpu} [probs] type=softmax inputs=out {COST}"
    write_net(plain)
    assert run(line).test_outputs
    write_net(plain.replace("outputs=3", "outputs=3 neuron=relu"))
    assert "neuron of 'out' is relu" in refusal(line, capsys)
