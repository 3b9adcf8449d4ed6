"""Logistic and ridge regression, with the strength of the penalty chosen by cross-validation."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from providers.tasks import CLASSES, LABELS

Floats = NDArray[np.float32]
Objective = Callable[[Floats], tuple[float, Floats]]  # gives the value and the gradient

PENALTIES = tuple(10 ** (-step / 2) for step in range(-8, 9))  # on the cost summed over cases, strongest first
PLAIN_PENALTY = 1.0  # where no case can be held out
FOLDS = 5
ENOUGH_HELD_OUT = 2000  # with that many cases judged, further folds would not change the choice
BIAS_PENALTY = 1e-3  # only so that a class without cases keeps a finite bias
MOST_STEPS = 200
REMEMBERED_STEPS = 10
LEAST_GAIN = 1e-5  # of the objective, in one step


@dataclass(frozen=True)
class Problem:
    """Asks for a linear map of the features that, added to the scores, predicts the targets. Cases come first."""

    task: str
    features: Floats
    scores: Floats
    targets: Floats  # for classes, shares that add up to 1
    class_weights: Floats  # for labels, of each one's positive cases

    def select(self, cases: NDArray[np.bool_]) -> "Problem":
        return replace(self, features=self.features[cases], scores=self.scores[cases], targets=self.targets[cases])

    def cost(self, matrix: Floats) -> tuple[float, Floats]:
        """The sum over the cases, and its gradient by their scores. The matrix's last row holds the biases."""
        scores, targets = self.scores + self.features @ matrix[:-1] + matrix[-1], self.targets
        weighted = targets * self.class_weights
        if self.task == CLASSES:
            scores -= scores.max(axis=1, keepdims=True)
            scores -= np.log(np.exp(scores).sum(axis=1, keepdims=True))
            costs, slopes = -weighted * scores, np.exp(scores) * weighted.sum(axis=1, keepdims=True) - weighted
        elif self.task == LABELS:
            surprise, total = np.logaddexp(0, -scores), weighted + 1 - targets
            costs, slopes = total * surprise + (1 - targets) * scores, total * np.exp(-surprise) - weighted
        else:
            costs, slopes = (scores - targets) ** 2 / 2, scores - targets
        return float(costs.sum(dtype=np.float64)), slopes


def fit_linear(problem: Problem) -> tuple[Floats, Floats]:
    """Gives the (features, outputs) weights and the biases."""
    # One scale for all features: a scale for each would give huge weights to those that hardly vary.
    mean, spread = problem.features.mean(axis=0), np.sqrt(problem.features.var(axis=0).mean()) or np.float32(1)
    problem = replace(problem, features=(problem.features - mean) / spread)
    penalty, start = _choose_penalty(problem)
    matrix = _solve(problem, penalty, start)
    weights = matrix[:-1] / spread
    return weights, matrix[-1] - mean @ weights


def _choose_penalty(problem: Problem) -> tuple[float, Floats]:
    """Weakens the penalty until held-out cases stop gaining. Also gives one fold's solution, to start from."""
    fold_of = _folds(problem)
    start = np.zeros((problem.features.shape[1] + 1, problem.scores.shape[1]), np.float32)
    if (cases := int((fold_of >= 0).sum())) < 2:
        return PLAIN_PENALTY, start
    folds = [fold_of == fold for fold in range(min(FOLDS, cases, -(-ENOUGH_HELD_OUT * FOLDS // cases)))]
    matrices, least, best = [start] * len(folds), np.inf, (PENALTIES[0], start)
    for penalty in PENALTIES:
        matrices = [_solve(problem.select(~held), penalty, start) for held, start in zip(folds, matrices, strict=True)]
        cost = sum(problem.select(held).cost(matrix)[0] for held, matrix in zip(folds, matrices, strict=True))
        if cost < least:
            least, best = cost, (penalty, matrices[0])
        elif penalty < best[0] / 5:  # the second in a row without a gain
            break
    return best


def _folds(problem: Problem) -> NDArray[np.intp]:
    """Deals the cases out class by class, so that a rare one is in as many folds as it can be.

    The only case of a class gets -1, for none. Held out it could never be right, and would call for a timid fit.
    """
    classes = problem.targets.argmax(axis=1)
    dealt = np.flatnonzero((np.bincount(classes)[classes] > 1) | (problem.task != CLASSES))
    folds = np.full(len(classes), -1, np.intp)
    folds[dealt] = np.argsort(classes[dealt], kind="stable").argsort() % FOLDS
    return folds


def _solve(problem: Problem, penalty: float, start: Floats) -> Floats:
    penalties = np.full((len(start), 1), penalty, np.float32)
    penalties[-1] = BIAS_PENALTY

    def objective(matrix: Floats) -> tuple[float, Floats]:
        cost, slopes = problem.cost(matrix)
        pull = penalties * matrix
        gradient = np.vstack([problem.features.T @ slopes, slopes.sum(axis=0)]) + pull
        return cost + float(np.vdot(pull, matrix)) / 2, gradient

    # A strong penalty makes the weights far stiffer than the biases, so each steps by its own curvature.
    return _minimise(objective, start, 1 / (penalties + np.float32(len(problem.features) / 4)))


def _minimise(objective: Objective, point: Floats, step_sizes: Floats) -> Floats:
    """L-BFGS, with steps that are halved until they gain."""
    value, gradient = objective(point)
    history: deque[tuple[Floats, Floats, float]] = deque(maxlen=REMEMBERED_STEPS)
    for _ in range(MOST_STEPS):
        step = -_times_inverse_hessian(gradient, history, step_sizes)
        while True:
            promised = -float(np.vdot(step, gradient))
            if not promised > LEAST_GAIN * value:
                return point
            new_value, new_gradient = objective(point + step)
            if new_value < value - promised / 10_000:
                break
            step /= 2
        change = new_gradient - gradient
        if (curvature := float(np.vdot(step, change))) > 0:
            history.append((step, change, curvature))
        point, value, gradient = point + step, new_value, new_gradient
    return point


def _times_inverse_hessian(
    gradient: Floats, history: deque[tuple[Floats, Floats, float]], step_sizes: Floats
) -> Floats:
    direction, shares = gradient.copy(), []
    for step, change, curvature in reversed(history):
        shares.append(float(np.vdot(step, direction)) / curvature)
        direction -= shares[-1] * change
    direction *= step_sizes
    if history:
        _, change, curvature = history[-1]
        direction *= curvature / float(np.vdot(change, step_sizes * change))
    for step, change, curvature in history:
        direction += (shares.pop() - float(np.vdot(change, direction)) / curvature) * step
    return direction
