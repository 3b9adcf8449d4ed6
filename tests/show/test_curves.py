import io

import numpy as np
import pytest
from matplotlib.figure import Figure

from gpumodel import ConvNet
from gpumodel.show import ShowNetError, cost_curves, draw_cost
from tests.helpers.net_files import net_from
from tests.show.showing import model, train_run

NET = net_from(
    r"[data] type=data dataIdx=0 [tags] type=data dataIdx=2 [x] type=fc inputs=data outputs=5 neuron=logistic"
    r" [part] type=cost.sum2 inputs=x [$\a$] type=cost.sum2 inputs=x children=part [found] type=cost.dce inputs=tags,x"
)
COST = r"$\a$"


def history(*means, cases=10):
    return [({COST: [mean * cases]}, cases) for mean in means]


def curves(train, test, name=COST, batches_per_epoch=2, test_freq=3, **settings):
    return cost_curves(NET, name, train, test, batches_per_epoch=batches_per_epoch, test_freq=test_freq, **settings)


def drawn(shown):
    draw_cost(figure := Figure(), shown)
    return figure.axes[0]


def lines(axes):
    return {(line.get_label(), line.get_color()): line.get_xydata().T.tolist() for line in axes.lines}


def test_a_point_per_batch_and_a_step_per_test_with_the_last_extended():
    axes = drawn(curves(history(7, 6, 5, 4, 3, 2, 1), history(9, 8)))
    assert lines(axes) == {
        ("Training set", "black"): [[0.5, 1, 1.5, 2, 2.5, 3, 3.5], [7, 6, 5, 4, 3, 2, 1]],
        ("Test set", "red"): [[0, 1.5, 3.5], [9, 8, 8]],
    }
    assert (axes.get_title(), axes.get_xlabel(), axes.lines[1].get_drawstyle()) == (r"$\a$[0]", "Epoch", "steps-post")


def test_the_axis_says_in_words_what_the_value_is():
    found = [({"found": [1.0] * 17}, 10)]
    labels = [drawn(curves(found, [], "found", index=index)).get_ylabel() for index in (0, 1, 2, 5)]
    assert labels == ["Loss", "Error rate", "Precision of class 0", "Recall of class 1"]


def test_a_run_is_plotted_before_its_first_test_and_its_name_is_no_formula():
    axes = drawn(curves(history(7), []))
    axes.figure.savefig(io.BytesIO(), format="svg")
    assert (lines(axes), axes.lines[0].get_marker()) == ({("Training set", "black"): [[0.5], [7]]}, ".")


def test_a_long_run_has_few_ticks_on_whole_epochs():
    ticks = drawn(curves(history(*range(740)), [])).get_xticks()
    assert ticks.tolist() == list(range(0, 381, 20))


def test_smoothing_pools_the_cases_of_the_latest_tests():
    tests = history(1) + history(5, cases=30) + history(9)
    assert curves(history(*range(9)), tests, smoothing=2).test.tolist() == [1, 4, 6]


@pytest.mark.parametrize(
    ("tests", "edges", "on_schedule"),
    [(3, [0, 3, 6, 10], True), (4, [0, 3, 6, 9, 10], True), (1, [0, 10], False), (10, list(range(11)), False)],
)
def test_no_test_is_lost_when_the_frequency_was_another(tests, edges, on_schedule):
    shown = curves(history(*range(10)), history(*range(tests)))
    assert (shown.test_edges.tolist(), shown.tests_are_in_place) == (edges, on_schedule)


def test_the_index_counts_the_printed_values_and_an_undefined_one_is_a_gap():
    train = [({"found": [20, 5, declared, 8, true, *[1] * 12]}, 10) for declared, true in ((4, 3), (0, 0))]
    np.testing.assert_equal(curves(train, [], "found", index=2).train, [0.75, np.nan])
    with pytest.raises(ShowNetError, match=r"--cost-idx 12 .* Give 0 to 11\."):
        curves(train, [], "found", index=12)


def test_what_has_no_history_is_refused():
    with pytest.raises(ShowNetError, match=r"'part' is no reported cost\. Choose from: \$\\a\$, found$"):
        curves(history(1), [], "part")
    with pytest.raises(ShowNetError, match="before its first batch"):
        curves([], [])


@pytest.mark.parametrize(("smooth", "test_one"), [(0, 1), (1, 1), (1, 0)])
def test_the_options_reach_the_plot_of_a_real_run(tmp_path, smooth, test_one):
    trained = train_run(tmp_path, line=f"--test-one {test_one}")
    state = ConvNet.load_checkpoint(trained)["model_state"]
    train, test = (
        [costs["logprob"][1] / cases for costs, cases in state[key]] for key in ("train_outputs", "test_outputs")
    )
    if smooth and test_one:
        test = [test[0], np.mean(test[:2]), np.mean(test[1:3]), test[3]]
    figure = model(trained, f"--show-cost logprob --cost-idx 1 --smooth-test-errors {smooth}").plot_cost()
    np.testing.assert_allclose(figure.axes[0].lines[0].get_xydata().T, [np.arange(1, 7) / 2, train])
    np.testing.assert_allclose(
        figure.axes[0].lines[1].get_xydata().T, [[0, 1, 2, 3, *[3] * test_one], [*test, test[-1]]]
    )


def test_tests_keep_their_places_when_a_resume_changes_their_frequency(tmp_path, capsys):
    train_run(tmp_path, line="--test-freq 1")
    shown = model(train_run(tmp_path, line="--epochs 4 --test-freq 4"), "--show-cost logprob")
    assert (2 * shown.plot_cost().axes[0].lines[1].get_xdata()).tolist() == [0, 1, 2, 3, 4, 5, 6, 8]
    assert "out of place" not in capsys.readouterr().err

    shown.run_progress.tested_after = []  # as in cuda-convnet's checkpoints
    shown.plot_cost()
    assert "did not always test every 4 batches" in capsys.readouterr().err
