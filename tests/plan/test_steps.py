from itertools import product

import pytest

from gpumodel.plan.steps import Minibatches


@pytest.mark.parametrize(
    ("minibatches", "cases", "steps"),
    [
        (Minibatches(4), 9, [(0, 4, 1), (4, 4, 1), (8, 1, 1)]),
        (Minibatches(10, pieces=4), 13, [(0, 10, 1), (10, 3, 1)]),
        (Minibatches(10, pieces=4, passes=4), 10, [(0, 3, 1), (3, 3, 1), (6, 3, 1), (9, 1, 1)]),
        (Minibatches(12, pieces=4, passes=4), 9, [(0, 3, 1), (3, 3, 1), (6, 3, 2)]),
        (Minibatches(12, pieces=4, passes=2), 13, [(0, 6, 1), (6, 6, 1), (12, 1, 2)]),
        (Minibatches(4, even=True), 9, [(0, 3, 1), (3, 3, 1), (6, 3, 1)]),
        (Minibatches(4, even=True), 8, [(0, 4, 1), (4, 4, 1)]),
        (Minibatches(12, pieces=4, passes=4, even=True), 9, [(0, 2, 1), (2, 2, 1), (4, 2, 1), (6, 3, 1)]),
        (Minibatches(12, pieces=4, passes=4, even=True), 2, [(0, 1, 1), (1, 1, 3)]),
    ],
)
def test_a_batch_is_cut_into_steps(minibatches, cases, steps):
    assert [(step.first, step.cases, step.passes) for step in minibatches.steps(cases)] == steps


@pytest.mark.parametrize(("pieces", "passes"), [(1, 1), (4, 1), (4, 2), (8, 8)])
def test_even_steps_cover_the_batch_and_fit_the_memory_that_is_planned(pieces, passes):
    for size, cases in product(range(1, 20), range(1, 60)):
        minibatches = Minibatches(size, pieces, passes, even=True)
        steps = list(minibatches.steps(cases))
        assert [case for step in steps for case in range(step.first, step.first + step.cases)] == list(range(cases))
        sizes = [step.cases for step in steps]
        assert max(sizes) <= min(min(sizes) + 1, minibatches.cases_per_pass(size))
        assert sum(step.passes for step in steps) == passes * minibatches.count(cases)
