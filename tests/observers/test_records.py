import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpumodel import ConvNet
from gpumodel.driver import NonFiniteError, events
from gpumodel.observers import files
from gpumodel.runs import RunRecordError, find_runs, read_run
from tests.helpers.running import DEVICE, edit_batch, refusal, run, saved
from tests.helpers.scripted_runs import RUN, interrupt, kill, metrics, watched_by
from tests.helpers.tiny_runs import NEW_RUN as TINY_RUN
from tests.helpers.tiny_runs import launch, read_until


def test_a_folder_explains_itself(capsys):
    line = f"{RUN} --name 'first <try>' --set conv.epsW=0.002"
    model = run(line)
    record = read_run("run")
    assert (record.name, record.status, record.seed, record.model) == ("first <try>", "finished", 5, "ConvNet")
    assert record.command[-len(shlex.split(f"{DEVICE} {line}")) :] == shlex.split(f"{DEVICE} {line}")
    assert [record.options[key] for key in ("mini", "train-range", "set")] == [8, "1-2", {"conv.epsW": 0.002}]
    assert [record.hyperparameters[key] for key in ("conv.epsW", "out.epsW", "conv.filters")] == [
        "0.002",
        "0.0001",
        "4",
    ]
    assert record.launches[0].device == model.describe_device()
    assert Path("run/sources/1/layers.cfg").read_bytes() == Path("layers.cfg").read_bytes()
    assert Path("run/gpumodel.log").read_text() == capsys.readouterr().out

    first, _, test, best = record.metrics()
    assert first.values["logprob[0]"] == model.train_outputs[0][0]["logprob"][0] / 50
    assert (first.values["rate/conv"], first.values["rate/out"]) == (0.002, 0.0001)
    assert (test.kind, test.step, test.epoch, test.batchnum, best.kind) == ("test", 2, 1, 2, "best")
    assert (record.best.metric, record.best.value) == ("logprob[1]", model.test_outputs[0][0]["logprob"][1] / 50)


def test_a_resume_keeps_the_id_and_copies_only_what_changed():
    run(RUN)
    first = read_run("run")
    run("-f run --epochs 2")
    Path("params.cfg").write_text(Path("params.cfg").read_text().replace("momW=0.9", "momW=0.5"))
    edit_batch(1, labels=lambda labels: labels[::-1].tolist())
    run("-f run --epochs 3")
    record = read_run("run")
    copies = [launch.sources[str(Path("params.cfg").resolve())] for launch in record.launches]
    assert copies == ["sources/1/params.cfg", "sources/1/params.cfg", "sources/3/params.cfg"]
    one, two, three = (launch.data_fingerprint for launch in record.launches)
    assert one == two != three
    assert (record.id, record.parent, record.hyperparameters["conv.momW"]) == (first.id, None, "0.5")
    assert (seconds := [row.seconds for row in record.metrics()]) == sorted(seconds)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_users_code_and_its_commit():
    Path("mine.py").write_text("from providers import dp_classes\nclass Mine(dp_classes['cifar']): pass\n")
    git = ["git", "-c", "user.name=x", "-c", "user.email=x@example.com"]
    for words in ["init"], ["add", "mine.py", "params.cfg"], ["commit", "-m", "x"]:
        subprocess.run([*git, *words], check=True, capture_output=True)
    run(f"{RUN} --data-provider mine.py:Mine")
    Path("params.cfg").write_text(Path("params.cfg").read_text() + "\n")
    run(f"{RUN} --data-provider mine.py:Mine --epochs 2")
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert [(x.git_commit, x.git_dirty) for x in read_run("run").launches] == [(head, False), (head, True)]
    assert Path("run/sources/1/mine.py").read_text() == Path("mine.py").read_text()


@pytest.mark.parametrize("step", [1, 5])
def test_no_line_repeats_after_a_kill(step):
    kill(line := f"{RUN} --epochs 4 --valid-range 3 --monitor conv", step)
    assert read_run("run").status == "killed"
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"kind":"tra')
    assert read_run("run").metrics("train")[-1].step == step
    run(line)
    assert metrics() == metrics("unbroken")
    assert read_run("run").id == read_run("unbroken").id


def test_statuses():
    seen = []
    run(RUN, watched_by(lambda _, event: isinstance(event, events.TestStarted) and seen.append(read_run("run").status)))
    interrupt("-f run --epochs 3", events.BatchFinished, 3)
    seen.append(read_run("run").status)
    with pytest.raises(NonFiniteError):
        run("-f run --set *.epsW=1e30")
    record = read_run("run")
    assert [*seen, record.status] == ["running", "interrupted", "failed"]
    assert "is NaN or infinite" in record.error
    assert record.error in Path("run/gpumodel.log").read_text()
    assert json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])["values"]["logprob[0]"] is None


def test_a_branch_names_its_parent():
    run(f"{RUN} --epochs 2")
    before = metrics()
    run("-f run/1.2 --save-file deeper/branch --epochs 2 --set *.epsW=0.00001")
    parent, branch = find_runs([".", "run"])
    assert (branch.parent.id, branch.parent.checkpoint) == (parent.id, str(Path("run/1.2").resolve()))
    assert (branch.id != parent.id, branch.parent.epoch, branch.best.step) == (True, 1, 4)
    assert [row.step for row in branch.metrics("train")] == [3, 4]
    run("-f deeper/branch --epochs 3")
    assert (read_run("deeper/branch").parent, metrics()) == (branch.parent, before)


def test_notes():
    run(RUN)
    Path("run/notes.txt").write_bytes(b"\xef\xbb\xbfby hand")
    read_run("run").annotate("=1+1 <b>é")
    run("-f run --epochs 2")
    assert read_run("run").notes == "by hand\n=1+1 <b>é"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "does not describe a run"),
        ("[]", "does not describe"),
        ('{"format":"gpumodel-run","version":2}', "Upgrade"),
    ],
)
def test_a_damaged_record_stops_no_training(text, message, capsys):
    run(RUN)
    Path("run/run.json").write_text(text)
    with pytest.raises(RunRecordError, match=message):
        find_runs(["."])
    errors = []
    assert (find_runs(["."], errors.append), len(errors)) == ([], 1)
    run("-f run --epochs 2")
    assert (saved()["epoch"], Path("run/run.json").read_text()) == (2, text)
    assert capsys.readouterr().err.count("training goes on") == 1


def test_set_reaches_both_files_and_the_last_wins():
    run(f"{RUN} --set conv.filters=2 --set *.wc=0.5 --set out.WC=0.25")
    layers = run("-f run --epochs 2").net.layers
    assert (layers["conv"].shape.channels, layers["conv"].decays, layers["out"].decays) == (2, (0.5,), (0.25,))
    assert run("-f run --epochs 3 --set *.wc=0.125").net.layers["out"].decays == (0.125,)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--set cnv.epsW=1", "no layer matches 'cnv'; did you mean 'conv'?"),
        ("--set *.epsX=1", "has no key 'epsX'"),
        ("--set epsW=1", "as in conv1.epsW"),
        ("--set conv.epsW=fast", "--set conv.epsW: Layer 'conv': epsW is 'fast'"),
        ("--set conv.filters=8", "filters is part of the definition, and stays 4"),
        ("--max-time soon", "is not a time"),
        ("--metric loss", "Give one of: logprob[0], logprob[1]"),
        ("--valid-range 9", "--valid-range: data: has no batch 9"),
        ("--monitor cnv", "did you mean 'conv'?"),
        ("--visualizer none.py:X", "with a file that exists"),
    ],
)
def test_mistakes(words, message, capsys):
    run(RUN)
    assert message in refusal(f"-f run --epochs 2 {words}", capsys)


def test_waiting_for_data_is_measured_and_named(monkeypatch, capsys):
    class Starved(ConvNet):
        def load_batch(self, train):
            if waiter := self.session._waiter:
                waiter.join()
                time.sleep(0.03)
            return super().load_batch(train)

    monkeypatch.setattr(files, "HINT_AFTER_SECONDS", 0)
    monkeypatch.setattr(files, "HINT_ABOVE_SHARE", 0)
    run(RUN, Starved)
    first, last = (row.values["wait_seconds"] for row in read_run("run").metrics("train"))
    assert first >= 0.03 > last
    assert capsys.readouterr().err.count("Data is the bottleneck") == 1


def test_a_plain_run_imports_nothing_heavy():
    code = "import sys; from gpumodel.commands.train import main; main(sys.argv[1:]); print(*sys.modules)"
    environment = {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-c", code, *shlex.split(f"{DEVICE} {RUN}")]
    modules = subprocess.check_output(command, text=True, env=environment).splitlines()[-1].split()
    assert not {"tensorboard", "matplotlib", "PIL", "scipy", "tensorflow"} & set(modules)
    assert read_run("run").launches[0].git_commit is None


def test_another_process_is_running_until_it_is_killed():
    with launch(f"{TINY_RUN} --fault hang --at 'load 2.1'") as process:
        read_until(process.stderr, "waiting")
        assert [read_run("run").status for _ in range(2)] == ["running", "running"]
        process.kill()
        process.wait()
    record = read_run("run")
    assert (record.status, list(record.launches[0].sources.values())) == ("killed", ["sources/1/tiny.py"])
