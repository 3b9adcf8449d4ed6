"""The solver behind --fit-head, against closed forms and the conditions of an optimum."""

import numpy as np
import pytest

from gpumodel.model import linear_fit
from gpumodel.model.linear_fit import Problem, fit_linear


def problem(task, features, targets, scores=None, weights=None):
    scores = np.zeros(targets.shape) if scores is None else scores
    weights = np.ones(targets.shape[1]) if weights is None else weights
    return Problem(task, *(np.asarray(array, np.float32) for array in (features, scores, targets, weights)))


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)


def test_a_regression_is_the_ridge_solution(monkeypatch):
    monkeypatch.setattr(linear_fit, "PENALTIES", (30.0,))
    rng = np.random.default_rng(0)
    x = 5 * rng.normal(size=(80, 6)) + 40
    y = x @ rng.normal(size=(6, 2)) / 10 + rng.normal(size=(80, 2))
    weights, biases = fit_linear(problem("regression", x, y))
    centred = x - x.mean(axis=0)
    expected = np.linalg.solve(centred.T @ centred + 30 * x.var(axis=0).mean() * np.eye(6), centred.T @ y)
    np.testing.assert_allclose(weights, expected, atol=2e-3)
    np.testing.assert_allclose((x @ weights + biases).mean(axis=0), y.mean(axis=0), atol=1e-2)


@pytest.mark.parametrize("task", ["classes", "labels"])
def test_the_probabilities_of_a_known_model_are_found(task):
    rng = np.random.default_rng(1)
    x, true = rng.normal(size=(6000, 4)), rng.normal(size=(4, 3))
    squash = softmax if task == "classes" else lambda scores: 1 / (1 + np.exp(-scores))
    chances = squash(x @ true + [1, 0, -1])
    if task == "classes":
        y = np.eye(3)[(rng.random((6000, 1)) > chances.cumsum(axis=1)).sum(axis=1)]
    else:
        y = rng.random(chances.shape) < chances
    weights, biases = fit_linear(problem(task, x, y))
    assert np.abs(squash(x @ weights + biases) - chances).mean() < 0.015


def test_noise_is_not_learnt_even_with_more_features_than_cases():
    rng = np.random.default_rng(2)
    weights, biases = fit_linear(problem("classes", rng.normal(size=(60, 200)), np.eye(2)[np.arange(60) % 2]))
    assert np.abs(softmax(rng.normal(size=(500, 200)) @ weights + biases) - 0.5).mean() < 0.1


def test_class_weights_move_the_biases_to_even_odds():
    rng = np.random.default_rng(3)
    x, y = rng.normal(size=(400, 2)), np.eye(2)[(np.arange(400) < 40).astype(int)]
    for class_weights, rare in ([1, 1], 0.1), ([1, 9], 0.5):
        weights, biases = fit_linear(problem("classes", x, y, weights=class_weights))
        assert softmax(x @ weights + biases)[:, 1].mean() == pytest.approx(rare, abs=0.02)


@pytest.mark.parametrize("counts", [(1, 1, 1), (22, 22, 1)])
def test_a_class_of_one_case_leaves_the_fit_decisive(counts):
    rng = np.random.default_rng(5)
    centres, classes = rng.normal(size=(3, 30)), np.repeat(range(3), counts)
    x, balanced = centres[classes] + rng.normal(0, 0.1, (len(classes), 30)), len(classes) / 3 / np.array(counts)
    weights, biases = fit_linear(problem("classes", x, np.eye(3)[classes], weights=balanced))
    assert softmax(centres @ weights + biases).diagonal().min() > 0.9


def test_scores_that_are_right_already_are_left_alone():
    rng = np.random.default_rng(4)
    x = rng.normal(size=(30, 100))
    scores = x @ rng.normal(size=(100, 1))
    weights, _ = fit_linear(problem("regression", x, scores + rng.normal(0, 0.1, scores.shape), scores))
    assert np.abs(weights).max() < 0.01


@pytest.mark.parametrize("cases", [1, 2, 7])
def test_constant_features_and_an_absent_class_give_finite_weights(cases):
    weights, biases = fit_linear(problem("classes", np.ones((cases, 3)), np.eye(3)[np.arange(cases) % 2]))
    assert not weights.any()
    assert np.isfinite(biases).all() and biases.argmin() != 0
