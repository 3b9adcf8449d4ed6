"""Rank 0's engine, which has the other ranks make each call that it makes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from gpumodel.engine import BatchResult, Device, Engine, target_for
from gpumodel.engine.arrays import Layers
from gpumodel.inference.batches import Checked
from gpumodel.net import Net
from gpumodel.plan import Position, Purpose
from gpumodel.plan.steps import Progress
from gpumodel.ranks.shares import IMAGES, Cases, Share, SharedBatch
from gpumodel.ranks.team import Handle, Team
from gpumodel.ranks.world import ANSWER, world
from providers import DataProviderException, PixelBatch


class LeadingEngine(Engine):
    def __init__(
        self, team: Team, device: Device, devices: Handle, net: Net, layers: Layers, *settings: Any, **target: Any
    ) -> None:
        """`devices` are the followers'. `settings` follow the target in `Engine`, and `target` is for `target_for`."""
        self._team = team
        self._inside_call = True  # the followers' engines make the calls within a call by themselves
        portable = replace(net, data=replace(net.data, dims=net.matrices))
        layers = _fetched(layers)
        with team.together():
            self.handle = team.call(_make_engine, devices, portable, settings, target)
            world().bulk.bcast(layers)
            super().__init__(device, net, layers, target_for(device, **target), *settings)
        self._inside_call = False

    @contextmanager
    def _everywhere(self, function: Callable[..., Any], *arguments: Any) -> Iterator[None]:
        if self._inside_call:
            yield
            return
        with self._team.together():
            self._team.call(function, self.handle, *arguments)
            self._inside_call = True
            try:
                yield
            finally:
                self._inside_call = False

    def write_state(self, layers: Layers) -> None:
        if self._inside_call:
            super().write_state(layers)
            return
        layers = _fetched(layers)
        with self._everywhere(_write_state):
            world().bulk.bcast(layers)
            super().write_state(layers)

    def read_state(self, layers: Layers) -> None:
        with self._everywhere(_read_state, list(layers)):
            super().read_state(layers)

    def finish_batch(self) -> BatchResult:
        with self._everywhere(_finish_batch):
            return super().finish_batch()

    def start_batch(
        self,
        matrices: Sequence[Any],
        purpose: Purpose,
        progress: Progress | float = 0.0,
        order: Cases | None = None,
        skip_steps: int = 0,
    ) -> None:
        """Starts the batch on all ranks. None starts until all have their cases, so a bad batch changes nothing."""
        batch = matrices if isinstance(matrices, Checked) else Checked(matrices)
        order = np.arange(batch.cases) if order is None else order
        self.plan(purpose)
        shares = None
        if isinstance(batch, SharedBatch):
            shares, batch = batch.handle, batch.share.holding(self.own_cases(order, purpose, IMAGES))
        with self._team.together():
            prepared = self._team.call(_prepare, self.handle, shares, order, purpose)
            answers = self._team.answers()
        if problem := next((answer for answer in answers if isinstance(answer, str)), None):
            raise DataProviderException(problem)

        arguments = purpose, progress, order, skip_steps
        with self._everywhere(_start_batch, prepared, self.position, *arguments):
            if not shares:
                for rank, cases in enumerate(answers, 1):
                    world().bulk.send(_pack(batch, cases), rank)
            super().start_batch(batch, *arguments)


def _fetched(layers: Layers) -> Layers:
    """Reads every array now. A layer may fetch them from an engine, which must not happen within another call."""
    return {name: dict(layer) for name, layer in layers.items()}


def _pack(batch: Checked, cases: Cases) -> tuple[Checked, Cases]:
    """Cuts out those cases for sending. Also gives the selection that puts each back in its place."""
    places = np.zeros(batch.cases, np.int32)
    places[cases] = np.arange(len(cases))
    piece = batch.select(cases if len(cases) else slice(1))
    return Checked(_compact(matrix) if isinstance(matrix, PixelBatch) else matrix for matrix in piece), places


def _compact(batch: PixelBatch) -> PixelBatch:
    """Drops the images that no case reads."""
    read = batch.images_read()
    placements = batch.placements.copy()
    placements[:, 0] = np.searchsorted(read, placements[:, 0]).clip(max=len(read) - 1)
    return replace(batch, pixels=batch.pixels[read], placements=placements, resident=False)


# The followers' side of each call


def _make_engine(device: Future[Device], net: Net, settings: tuple[Any, ...], target: dict[str, Any]) -> Engine:
    layers = world().bulk.bcast(None)
    return Engine(device.result(), net, layers, target_for(device.result(), **target), *settings)


def _write_state(engine: Future[Engine]) -> None:
    engine.result().write_state(world().bulk.bcast(None))


def _read_state(engine: Future[Engine], names: list[str]) -> None:
    engine.result().read_state({name: {} for name in names})


def _finish_batch(engine: Future[Engine]) -> None:
    engine.result().finish_batch()


def _prepare(engine: Future[Engine], share: Future[Share] | None, order: Cases, purpose: Purpose) -> Checked | None:
    """Answers with what is wrong with its share of the batch or, if it has none, with the cases that it needs."""
    engine.result().plan(purpose)
    cases = engine.result().own_cases(order, purpose, IMAGES if share else None)
    try:
        batch, answer = (share.result().holding(cases), None) if share else (None, cases)
    except DataProviderException as error:
        world().comm.send(world().describe(error), 0, ANSWER)
        return None
    world().comm.send(answer, 0, ANSWER)
    return batch


def _start_batch(engine: Future[Engine], prepared: Future[Checked | None], position: Position, *arguments: Any) -> None:
    if (batch := prepared.result()) is None:
        piece, places = world().bulk.recv(source=0)
        batch = piece.select(places)
    engine.result().position = position
    engine.result().start_batch(batch, *arguments)
