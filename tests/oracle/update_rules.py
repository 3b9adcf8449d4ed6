"""The optimisers as they were published, in float64. Each gives the change of w, and updates `kept` in place.

`kept` maps 'Inc', 'Mean', 'Squares' and 'Updates' to what the array has stored; an absent one is 0.
"""

import numpy as np


def momentum(kept, rated_gradient, mu):
    """Polyak (1964), with the rate inside the velocity."""
    kept["Inc"] = mu * kept["Inc"] - rated_gradient
    return kept["Inc"]


def nesterov(kept, rated_gradient, mu):
    """In the form of Bengio, Boulanger-Lewandowski and Pascanu (2013), equation 7."""
    change = mu**2 * kept["Inc"] - (1 + mu) * rated_gradient
    momentum(kept, rated_gradient, mu)
    return change


def adamw(kept, gradient, w, rate, decay, beta1, beta2, epsilon):
    """Loshchilov and Hutter (2019), algorithm 2."""
    t = kept["Updates"] = kept.get("Updates", np.zeros(1)) + 1
    m = kept["Mean"] = beta1 * kept.get("Mean", 0) + (1 - beta1) * gradient
    v = kept["Squares"] = beta2 * kept.get("Squares", 0) + (1 - beta2) * gradient**2
    kept["Inc"] = -rate * (m / (1 - beta1**t) / (np.sqrt(v / (1 - beta2**t)) + epsilon) + decay * w)
    return kept["Inc"]


def muon(kept, gradient, w, rate, decay, mu, steps, parts=1, mask=1):
    """Jordan and others (2024). The columns of w are the filters; each of its runs of rows has filters of its own."""
    kept["Mean"] = mu * kept.get("Mean", 0) + gradient
    ahead = np.hstack(np.split(gradient + mu * kept["Mean"], parts))
    inputs, filters = ahead.shape
    direction = np.vstack(np.hsplit(_orthogonal(ahead, steps), parts)) * max(1, filters / inputs) ** 0.5
    kept["Inc"] = -rate * (mask * direction + decay * w)
    return kept["Inc"]


def _orthogonal(matrix, steps):
    """The iteration is a polynomial in each singular value."""
    u, values, vt = np.linalg.svd(matrix / (np.linalg.norm(matrix) + 1e-7), full_matrices=False)
    for _ in range(steps):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return u * values @ vt


def clipping_factor(gradients, limit):
    """Pascanu, Mikolov and Bengio (2013)."""
    norm = np.sqrt(sum(np.sum(np.square(gradient)) for gradient in gradients))
    return limit / max(norm, limit)


def average(kept, before, after, keep):
    """`kept` has 'Average' and 'AverageUpdates'."""
    n = kept["AverageUpdates"] = kept.get("AverageUpdates", np.zeros(1)) + 1
    share = np.minimum(keep, n / (n + 9))
    kept["Average"] = share * kept.get("Average", before) + (1 - share) * after
