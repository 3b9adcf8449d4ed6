import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpumodel import ConvNet
from gpumodel import options as o
from gpumodel.options.parser import launch_words
from gpumodel.version import VERSION
from tests.helpers.fuzzing import TEXTS


def make_parser():
    op = o.OptionsParser("Trains.", "--range 1-5")
    op.add_option("load-file", "load", o.StringOptionParser, "Checkpoint", default="", excuses="all", aliases=["f"])
    op.add_option("range", "range", o.RangeOptionParser, "Batches", group="Data")
    op.add_option("check", "check", o.BooleanOptionParser, "Check", default=0, excuses=["range"])
    op.add_option("multiview", "multiview", o.BooleanOptionParser, "Views", default=0, requires=["name"])
    op.add_option("name", "name", o.StringOptionParser, "Layer", optional=True)
    op.add_option("mini", "mini", o.IntegerOptionParser, "Minibatch", default=128, minimum=1, maximum=999)
    op.add_option("mean", "mean", o.FloatOptionParser, "Mean", default=1 / 3)
    op.add_option("device", "device", o.StringOptionParser, "Device", default="auto", choices=["auto", "cpu"])
    op.add_option("gpu", "gpu", o.ListOptionParser(o.IntegerOptionParser), "GPUs", default=[])
    pair = o.ListOptionParser([o.StringOptionParser, o.FloatOptionParser], ":")
    op.add_option("pair", "pair", pair, "Pair", optional=True)
    op.add_option("param", "param", o.KeyValueOptionParser, "Extra", default={})
    op.add_option("twice", "twice", o.IntegerOptionParser, "Twice", default=o.OptionExpression("2 * mini"))
    return op


def parse(line):
    return {name: option.value for name, option in make_parser().parse(True, line.split()).items()}


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("--range=2-4", "range", [2, 3, 4]),
        ("--ra 7", "range", [7]),
        ("--range 1 --range 2", "range", [2]),
        ("-f run", "load", "run"),
        ("-frun=1", "load", "run=1"),
        ("-f run", "range", None),
        ("--check", "check", 1),
        ("--check --mini 3", "check", 1),
        ("--check -f run", "check", 1),
        ("--check 0 --range 1", "check", 0),
        ("--check --multiview=0", "multiview", 0),
        ("--check --mean -1", "mean", -1.0),
        ("--check --gpu 0,1", "gpu", [0, 1]),
        ("--check --gpu=", "gpu", []),
        ("--check --pair a:2", "pair", ["a", 2.0]),
        ("--check --param a=1 --param b=x=y --param a=0.5", "param", {"a": 0.5, "b": "x=y"}),
        ("--check --mini 4", "twice", 8),
        ("--check --twice 1", "twice", 1),
        ("--check", "name", None),
    ],
)
def test_values(line, name, value):
    assert parse(line)[name] == value


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", r"Option --range \(Batches\) not supplied"),
        ("--check=0", "--range .* not supplied"),
        ("--load-file=", "--range .* not supplied"),
        ("--check --multiview", "--multiview .* requires --name"),
        ("--rnage 1", "Unknown option --rnage. Did you mean --range"),
        ("-range 1", "Did you mean --range"),
        ("--load_file x", "Did you mean --load-file"),
        ("--m 1", "ambiguous: it could be --mean or --mini or --multiview"),
        ("--range 1 5", "Unexpected word '5'"),
        ("--range", "needs a value"),
        ("--range --check", "needs a value"),
        ("--range 5-1", "did you mean 1-5"),
        ("--range 1,2", "not a range"),
        ("--range 1-1000000000000", "limit of 1,000,000"),
        ("--check yes", "neither 0 nor 1"),
        ("--check --mini 0", "--mini .* at least 1, not 0"),
        ("--check --mini 1000", "at most 999"),
        ("--check --mini 1.5", "not a whole number"),
        ("--check --mean nan", "not a number"),
        ("--check --device tpu", "not one of auto, cpu"),
        ("--check --pair a", "expected string:float"),
        ("--check --param a", "key=value"),
    ],
)
def test_errors(line, message):
    with pytest.raises(o.OptionException, match=message):
        parse(line)


def test_missing_option_that_nothing_could_excuse():
    op = o.OptionsParser()
    op.add_option("x", "x", o.IntegerOptionParser, "X")
    with pytest.raises(o.OptionMissingException, match=r"Option -x \(X\) not supplied"):
        op.parse(argv=[])


@pytest.mark.parametrize(("argv", "batches"), [([], [9]), (["--range", "1"], [1]), (["-f", "run"], None)])
def test_fill_missing_is_asked_only_when_something_is_missing(argv, batches):
    op = make_parser()
    op.fill_missing = lambda op: op.set_value("range", "9")
    assert op.parse(argv=argv)["range"].value == batches


def test_names_and_spellings_are_unique():
    op = make_parser()
    for letter, name in [("other", "mini"), ("f", "other")]:
        with pytest.raises(o.OptionException, match="exists already"):
            op.add_option(letter, name, o.IntegerOptionParser, "Again")
    op.delete_option("mini")
    op.delete_option("mini")
    op.add_option("mini", "mini", o.IntegerOptionParser, "Again", default=1)
    assert op.parse(argv=["--check"])["mini"].value == 1


def test_expression_of_the_wrong_type():
    op = make_parser()
    op.options["twice"].default = o.OptionExpression("device")
    with pytest.raises(o.OptionException, match="gave 'auto', not <int>"):
        op.parse(True, ["--check"])


def test_help_and_version(capsys):
    op = make_parser()
    op.program = ["gpumodel", "train"]
    for word in ("--help", "--version"):
        with pytest.raises(SystemExit) as stop:
            op.parse(argv=[word])
        assert stop.value.code == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "Example: gpumodel train --range 1-5" in text
    assert "Data: --range <int[-int]> Batches (required)" in text
    assert "--device <auto|cpu> Device (default: auto)" in text
    assert text.endswith(f"gpumodel {VERSION}")


def test_tables(capsys):
    op = make_parser()
    op.parse(True, ["--range", "1-5"])
    op.print_values()
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "Batches   : 1-5"
    assert "Mean      : 0.333333 [DEFAULT]" in lines
    op.print_usage(print_constraints=True)
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert rows[1:3] == ["Option Description Default Excused by Requires", "[--check <0/1>] Check 0"]
    assert rows[-1] == "--range <int[-int]> Batches --load-file, --check"


def test_launch_words(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "orig_argv", ["python", "-u", "convnet.py", "--mini", "3"])
    assert launch_words(["--mini", "3"]) == ["python", "-u", "convnet.py"]

    script = tmp_path / "gpumodel"
    script.touch(0o755)
    monkeypatch.setattr(sys, "orig_argv", ["/env/python", str(script), "train", "--mini=3"])
    assert launch_words(["--mini=3"]) == ["/env/python", str(script), "train"]
    monkeypatch.setenv("PATH", str(tmp_path))
    assert launch_words(["--mini=3"]) == ["gpumodel", "train"]


FLAGS = st.sampled_from([option.prefixed_letter for option in make_parser().options.values()] + ["-f", "--", "--m"])


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.tuples(FLAGS, TEXTS) | st.tuples(TEXTS) | st.tuples(FLAGS), max_size=3))
def test_any_command_line_gives_typed_values_or_a_clear_error(groups):
    op = make_parser()
    try:
        op.parse(True, ["--check", *(word for group in groups for word in group)])
    except o.OptionException as error:
        assert "ption" in str(error)
    else:
        assert all(option.value is None or option.parser.is_type(option.value) for option in op.options.values())


@pytest.mark.parametrize(
    ("word", "name"), [("--min=1", "minibatch_size"), ("--check=1", "check_grads"), ("--min-d=1", "min_delta")]
)
def test_newer_options_leave_old_abbreviations_alone(word, name):
    op = ConvNet.get_options_parser()
    op.parse(argv=["--train-range=1", "--test-range=2", word])
    assert op.options[name].value_given
