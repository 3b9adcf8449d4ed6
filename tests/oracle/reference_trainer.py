"""The update rules in float64 NumPy, on gradients from TensorFlow.

It reads the layers' keys, not `Parameter`, so it also judges what `emit` says about the update.
"""

import math
from collections import defaultdict
from itertools import pairwise

import numpy as np

from gpumodel.net import for_testing
from gpumodel.net.builder import Slot
from gpumodel.net.layers.trainable import WeightLayer
from gpumodel.net.masks import get_mask, masked_slots
from tests.oracle import evaluate, update_rules

SUFFIXES = ("Inc", "Mean", "Squares", "Updates", "Average", "AverageUpdates")


class ReferenceTrainer:
    """`state` is its own float64 copy of the arrays, in which borrowed matrices are their owners' objects."""

    def __init__(self, net, state, mini):
        self.net, self.mini = net, mini
        self.state = _float64_copy(net, state)
        self.masks = {slot: get_mask(state[slot.layer], slot.index) for slot in masked_slots(state)}
        replicas = [layer.replicas for layer in net.layers.values() if layer.replicas]
        self.fewest, self.most = min(replicas), max(replicas)
        self.passes = self.most // self.fewest
        self.passes_done = 0
        self.waiting = set()  # the layers that have seen cases since their last update
        self.unscaled = defaultdict(float)  # by the owner's slot: mean gradients that wait for the owner's rate
        self.scaled = defaultdict(float)  # those that are already multiplied by their own rate
        self.first = {slot: self._get(slot).copy() for layer in net.trainable.values() for slot in _owned(layer)}
        self.progress = self.step_progress = 0.0
        self.full = mini if net.imported else 0  # the cases of a whole step
        self.missing = []  # for each pass of the batch, the share of a whole one that it lacks on average

    def train(self, matrices, progress=0.0, draws=None, span=0.0):
        """Trains on one batch and gives each cost's summed values.

        `draws(first, end)` gives those cases' Draws. `span` is the share of the run that the batch makes up.
        """
        totals, cases = defaultdict(float), matrices[next(iter(self.net.matrices))].shape[1]
        self.progress = progress
        if not self.net.imported:
            self.full, count = max(self.full, min(cases, self.mini)), math.ceil(cases / self.mini)
            self.missing = [1 - cases / count / self.full] * count * self.passes
        for first, end in self._parts(cases):
            if end > first:
                self.step_progress = progress + span * first / cases
                part = {index: matrices[index][:, first:end] for index in self.net.matrices}
                result = evaluate(self.net, self.state, part, training=True, draws=draws and draws(first, end))
                self._collect(result, end - first)
                for name, values in result.costs.items():
                    totals[name] += np.array(values)
            self.passes_done += 1
            # Empty passes alone make no update.
            due = [x for x in self.waiting if self.passes_done % self._period(x) == 0]
            self._update(due)
            self.waiting -= set(due)
        return {name: values.tolist() for name, values in totals.items()}

    def test(self, matrices):
        return evaluate(self.net, for_testing(self.net, self.state), matrices)

    def _parts(self, cases):
        return self._cuda_convnets_parts(cases) if self.net.imported else self._even_parts(cases)

    def _even_parts(self, cases):
        for first, end in _even_cut(0, cases, math.ceil(cases / self.mini)):
            filled = min(self.passes, end - first)
            yield from [*_even_cut(first, end, filled), *[(end, end)] * (self.passes - filled)]

    def _cuda_convnets_parts(self, cases):
        for first in range(0, cases, self.mini):
            end = min(cases, first + self.mini)
            length = math.ceil((end - first) / self.most) * self.fewest
            for part in range(self.passes):
                yield min(end, first + part * length), min(end, first + (part + 1) * length)

    def _period(self, layer):
        return max(layer.update_period, layer.replicas // self.fewest)

    def _fill(self, period):
        return 1 - sum(self.missing[:period]) / period

    def _now(self, rate):
        return rate.at(self.step_progress if rate.smooth else self.progress)

    def _collect(self, result, cases):
        for slot, array in result.statistics.items():
            self.state[slot.layer][slot.key] = array
        if self.net.dialect == 2 or not self.net.imported:
            cases = self.full / self.passes
        for name, layer in self.net.trainable.items():
            self.waiting.add(layer)
            if layer.use_bias:
                slot = Slot(name, "biases")
                self.unscaled[slot] += result.gradients[slot] / (self._period(layer) * math.ceil(cases))
            at_owners_rate = self.net.dialect == 2 and (layer.type == "conv" or layer.replicas > 1)
            for index, (owner, position) in enumerate(layer.owners):
                slot, rate = Slot(owner.name, "weights", position), layer.weight_rates[index]
                if rate.base == 0 or owner.weight_rates[position].base == 0:
                    continue
                gradient = result.gradients[Slot(name, "weights", index)] / (self._period(owner) * cases)
                gradient *= self.masks.get(slot, 1)
                if at_owners_rate:
                    self.unscaled[slot] += gradient
                elif owner.clip or _rule(owner, slot) in ("adamw", "muon"):
                    self.unscaled[slot] += rate.base / owner.weight_rates[position].base * gradient
                else:
                    self.scaled[slot] += self._now(rate) * gradient

    def _update(self, layers):
        trained = [(layer, slot) for layer in layers for slot in _owned(layer) if _is_trained(layer, slot)]
        for limit, period in {(layer.clip, self._period(layer)) for layer in layers if layer.clip}:
            slots = [slot for layer, slot in trained if (layer.clip, self._period(layer)) == (limit, period)]
            means = [self.unscaled[slot] / self._fill(period) for slot in slots]
            factor = update_rules.clipping_factor(means, limit)
            for slot in slots:
                self.unscaled[slot] *= factor
        for layer in layers:
            for slot in _owned(layer):
                array = self._get(slot)
                kept = {suffix: found for suffix in SUFFIXES if (found := self._get(slot, suffix)) is not None}
                if _is_trained(layer, slot):
                    array += self._change(layer, slot, kept)
                    if slot.key == "weights":
                        _constrain(layer, slot.index, array)
                if layer.average:
                    update_rules.average(kept, self.first[slot], array, layer.average)
                self._store(slot, kept)

    def _change(self, layer, slot, kept):
        w, rule = self._get(slot), _rule(layer, slot)
        if slot.key == "weights":
            rate, decay = self._now(layer.weight_rates[slot.index]), max(0, layer.decays[slot.index])
            mu = layer.weight_momenta and layer.weight_momenta[slot.index]
        else:
            rate, decay, mu = self._now(layer.bias_rate), 0, layer.bias_momentum
        if mu is None:
            mu = 0.95 if rule == "muon" else 0.9
        gradient = self.unscaled.pop(slot, 0.0) + np.zeros_like(w)
        fill = self._fill(self._period(layer))
        if rule in ("adamw", "muon"):
            rate *= fill
        if rule == "adamw":
            return update_rules.adamw(kept, gradient, w, rate, decay, mu, layer.squares_momentum, layer.adam_epsilon)
        if rule == "muon":
            parts = layer.shape.pixels if layer.type == "local" else getattr(layer, "parts", 1)
            mask = self.masks.get(slot, 1)
            return update_rules.muon(kept, gradient, w, rate, decay, mu, layer.muon_steps, parts, mask)
        return getattr(update_rules, rule)(kept, rate * (gradient + fill * decay * w) + self.scaled.pop(slot, 0.0), mu)

    def _get(self, slot, suffix=""):
        found = self.state[slot.layer].get(slot.key + suffix)
        return found if found is None or slot.index is None else found[slot.index]

    def _store(self, slot, kept):
        for suffix, array in kept.items():
            if slot.index is None:
                self.state[slot.layer][slot.key + suffix] = array
            for name, layer in self.net.trainable.items():
                for index, (owner, position) in enumerate(layer.owners):
                    if Slot(owner.name, "weights", position) == slot:
                        self.state[name].setdefault("weights" + suffix, [None] * len(layer.owners))[index] = array


def _even_cut(first, end, count):
    return pairwise(first + (end - first) * part // count for part in range(count + 1))


def _owned(layer):
    weights = [Slot(layer.name, "weights", index) for index in range(len(layer.owners)) if layer.owns(index)]
    return weights + [Slot(layer.name, key) for key in ["biases"] * layer.use_bias + list(layer.statistics)]


def _is_trained(layer, slot):
    if slot.key == "weights":
        return layer.weight_rates[slot.index].base > 0
    return slot.key == "biases" and layer.bias_rate.base > 0


def _rule(layer, slot):
    is_matrix = slot.key == "weights" and isinstance(layer, WeightLayer)
    return "nesterov" if layer.optimizer == "muon" and not is_matrix else layer.optimizer


def _float64_copy(net, state):
    copy = {}
    for name, layer in net.trainable.items():
        copy[name] = {key: np.array(state[name][key], np.float64) for key in ("biases", "biasesInc", *layer.statistics)}
        for key in ("weights", "weightsInc"):
            matrices = copy[name][key] = []
            for index, (owner, position) in enumerate(layer.owners):
                own = layer.owns(index)
                matrices.append(
                    np.array(state[name][key][index], float, order="C") if own else copy[owner.name][key][position]
                )
    return copy


def _constrain(layer, index, weights):
    if layer.type == "conv" and layer.most_contrasts[index] > 0:
        contrast = np.linalg.norm(weights - weights.mean(axis=0), axis=0) / len(weights)
        _rescale(weights, contrast, layer.least_contrasts[index], layer.most_contrasts[index])
    ball = layer.norms[index] if isinstance(layer, WeightLayer) else 0
    if ball > 0 and layer.type == "local":
        filters = weights.reshape(layer.shape.pixels, -1, weights.shape[1])
        _rescale(filters, np.linalg.norm(filters, axis=1, keepdims=True), 0, ball)
    elif ball > 0:
        _rescale(weights, np.linalg.norm(weights, axis=0), ball, ball)


def _rescale(filters, norms, low, high):
    filters *= np.divide(norms.clip(low, high), norms, out=np.ones_like(norms), where=norms > 0)
