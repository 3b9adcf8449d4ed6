import re
import statistics

import pytest

from gpumodel import ConvNet
from gpumodel.errors import UserError
from gpumodel.experiments import sweep
from gpumodel.experiments.search_space import choose_points, point_words, read_axes

pytest.importorskip("optuna")


def points(*lines, random=None, seed=1):
    return choose_points(read_axes([line.split() for line in lines]), random, seed)


def test_a_grid_has_each_point_once_in_the_order_typed():
    found = [tuple(point.values()) for point in points("mini 64 8 64", "a.wc 1 0 ../x")]
    assert found == [("64", "1"), ("64", "0"), ("64", "../x"), ("8", "1"), ("8", "0"), ("8", "../x")]


def test_intervals():
    drawn = points(
        "mini 2..5", "a.wc 1e-4..1:log", "a.momW 0..1.0", "a.epsW exp[base=0.1..0.2;tgtFactor=9]", random=100
    )
    assert {point["mini"] for point in drawn} == {"2", "3", "4", "5"}
    assert 0.002 < statistics.median(float(point["a.wc"]) for point in drawn) < 0.05
    assert 0.35 < statistics.median(float(point["a.momW"]) for point in drawn) < 0.65
    assert all(re.fullmatch(r"exp\[base=0\.(1\d{0,3}|2);tgtFactor=9]", point["a.epsW"]) for point in drawn)


def test_more_random_points_begin_with_the_same_ones():
    few = points("a.wc 0.0..1", random=3)
    assert few == points("a.wc 0.0..1", random=6)[:3] != points("a.wc 0.0..1", random=3, seed=2)


def test_random_points_do_not_repeat():
    assert sorted(point["mini"] for point in points("mini 1..3", random=10)) == ["1", "2", "3"]


def test_names_become_options():
    point = {"mini": "8", "a.epsW,*.epsB": "-1", "dp-param.size": "3"}
    assert point_words(point) == ["--mini=8", "--set=a.epsW=-1", "--set=*.epsB=-1", "--dp-param=size=3"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["mini=1,2"], "has no values"),
        (["mini 1", "seed,mini 2"], "names mini twice"),
        (["mini 1..4"], "Add --random N"),
        (["a.wc 2..1"], "must rise"),
        (["a.wc 0..1e999"], "must rise"),
        (["a.wc 0..1:log"], "must start above 0"),
        ([f"layer{number}.wc 1 2 3" for number in range(40)], "the limit is 2,000"),
    ],
)
def test_refusals(lines, message):
    with pytest.raises(UserError, match=message):
        points(*lines)


@pytest.mark.parametrize(
    ("names", "options", "gpus", "expected"),
    [
        ("", {}, 0, [""]),
        ("", {}, 2, ["--gpu=0", "--gpu=1"]),
        ("", {"gpu": "1,3"}, 4, ["--gpu=1", "--gpu=3"]),
        ("", {"device": "cpu"}, 2, [""]),
        ("cpu cpu 1", {}, 2, ["--device=cpu --threads=4", "--device=cpu --threads=4", "--device=cuda --gpu=1"]),
        ("", {"ranks": "2"}, 2, [""]),
        ("cpu cpu", {"ranks": "2"}, 0, ["--device=cpu --threads=2", "--device=cpu --threads=2"]),
        ("cpu", {"threads": "3"}, 0, ["--device=cpu --threads=3"]),
    ],
)
def test_devices(monkeypatch, names, options, gpus, expected):
    monkeypatch.setattr(sweep, "count_gpus", lambda: gpus)
    monkeypatch.setattr(sweep, "usable_cores", lambda: 8)
    op = ConvNet.get_options_parser()
    for name, value in options.items():
        op.set_value(name, value)
    assert [" ".join(words) for words in sweep.device_words(names.split(), op)] == expected
