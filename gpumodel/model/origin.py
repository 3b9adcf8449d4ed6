"""Builds a run's net and weights, from the two cfg files or from a checkpoint."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from gpumodel import net
from gpumodel.checkpoint import Checkpoint
from gpumodel.driver.startup import load_and_warn
from gpumodel.inference import TrainedNet
from gpumodel.inference.batches import Checked, as_floats
from gpumodel.model import fine_tuning
from gpumodel.model.edits import definition_edits
from gpumodel.model.net_checks import require_memory
from gpumodel.model.options import Settings
from gpumodel.net import DataSpec, Net, Override, Shape, State
from gpumodel.net.errors import listed
from gpumodel.net.layers.data import Data
from gpumodel.net.state import Array
from gpumodel.net.transfer import match_layers
from gpumodel.observers.events import Detail, FirstWeights, Notice
from gpumodel.options import OptionException
from providers import DataProvider, DataProviderException, conform
from providers.preprocessing import Preprocessing

NamedBatches = Callable[[], Iterable[tuple[str, Sequence[Any]]]]  # gives the name and the matrices of each

CASES_AT_A_TIME = 128


@dataclass(frozen=True)
class NetBuilder:
    """Reads the net that the options describe. It needs no device, and of the data only its sizes."""

    settings: Settings
    data: DataSpec
    seed: int
    notify: Callable[[Notice], None]
    tuned: Sequence[Override] = ()  # they follow those of --set

    @property
    def _overrides(self) -> list[Override]:
        return [*net.overrides_from(self.settings.cfg_overrides), *self.tuned]

    def new(
        self,
        served: Preprocessing,
        batches: NamedBatches | None = None,
        load_donor: fine_tuning.DonorLoader = fine_tuning.load_donor,
    ) -> tuple[Net, State]:
        """Reads the two files and makes the first weights.

        `served` is the provider's record of its preprocessing, and `batches` are for weights made from the data.
        """
        settings = self.settings
        files = settings.cfg_path(settings.layer_def), settings.cfg_path(settings.layer_params)
        new = net.read_net(*files, self.data, self.seed, self._overrides)
        require_memory(new)
        taken, reports = {}, [Detail("\n".join(new.log_lines))]
        if settings.init_from:
            donor = load_donor(settings.init_from)
            weights = net.for_testing(donor.net, donor.layers)
            transfer = match_layers(new, donor.net, weights, donor.recorded.has_same_labels(served))
            fine_tuning.require_common_layers(transfer, donor.source)
            taken = transfer.taken
            lines = fine_tuning.transfer_lines(transfer, donor.checkpoint.title)
            reports.append(FirstWeights("\n".join(lines), gist=fine_tuning.transfer_gist(transfer, donor.source)))
        sample = partial(_first_cases, batches) if batches else None
        state = net.initial_state(new, self.seed, load_and_warn, sample, taken)
        for report in reports:
            self.notify(report)
        return self._converted(new, state)

    def resumed(self, checkpoint: Checkpoint, epochs_done: float, epochs: int) -> tuple[Net, State]:
        """Restores a checkpoint's net, with the hyper-parameters of today's parameter file, and says what changed."""
        settings, stored, source = self.settings, checkpoint.stored_values, checkpoint.source
        trained = TrainedNet(checkpoint)
        saved, state = trained.net, trained.layers
        if settings.is_newly_named("init_from", stored):
            raise OptionException(
                f"--init-from starts a new run, but this command resumes {source}, which has its own "
                "weights. Leave it out, or start the new run without --load-file and in a new --save-file folder."
            )
        parameters = self._parameter_file(stored)
        earlier = net.overrides_from(stored.get("cfg_overrides") or {})
        overrides = [replace(override, is_stored=override in earlier) for override in self._overrides]
        restore = partial(net.restore_net, saved.describe(), parameters, self.data, source, overrides)
        if edits := self._definition_edits(checkpoint, saved, parameters, overrides):
            if not all(override.is_stored for override in overrides):
                restore()  # if a new --set is the cause, this names it
            raise OptionException(
                f"{settings.cfg_path(settings.layer_def)} is not the net of {source}, which this command resumes: "
                f"{listed(edits, 3)}. To train the new net, give a new --save-file folder and no --load-file; "
                "--init-from takes the weights that still fit. To go on with the old, leave out --layer-def."
            )
        resumed = restore()

        progress = (min(epochs_done / length, 1.0) for length in (stored.get("num_epochs") or epochs, epochs))
        if changes := list(map(str, net.parameter_changes(saved, resumed, *progress))):
            self.notify(Detail.of_changes(changes))
        return self._converted(resumed, net.arrange_state(resumed, state))

    def _converted(self, built: Net, state: State) -> tuple[Net, State]:
        if names := self.settings.conv_to_local:
            built, state = net.conv_to_local(built, state, names)
        if names := self.settings.unshare_weights:
            built, state = net.unshare_weights(built, state, names)
        for note in built.notes:
            self.notify(Notice(note, warning=True))
        return built, state

    def _definition_edits(
        self, checkpoint: Checkpoint, saved: Net, parameters: Path | None, overrides: list[Override]
    ) -> list[str]:
        """How the layer file differs from the stored net, if this command names one. The run's own may be gone."""
        settings = self.settings
        if not settings.is_given_now("layer_def"):
            return []
        path = settings.cfg_path(settings.layer_def)
        if not (path.is_file() or settings.is_newly_named("layer_def", checkpoint.stored_values)):
            return []
        if parameters is None:
            raise OptionException(
                f"{path} can be held against the checkpoint's net only with its parameter file. "
                "Name that with --layer-params, or leave out --layer-def: a resume needs neither."
            )
        written = net.read_net(path, parameters, saved.data, self.seed, overrides)
        changes = bool(settings.conv_to_local), bool(settings.unshare_weights)
        return list(definition_edits(saved, written, TrainedNet(checkpoint).is_imported, *changes))

    def _parameter_file(self, stored: Mapping[str, Any]) -> Path | None:
        """The file to read again, or None if the run's own is gone. A new name must exist, so that a typo shows."""
        settings = self.settings
        if not settings.layer_params:  # an imported model names none
            return None
        path = settings.cfg_path(settings.layer_params)
        if path.is_file() or any(settings.is_newly_named(name, stored) for name in ("layer_params", "layer_path")):
            return path
        self.notify(Notice(f"{path} is gone, so the checkpoint's hyper-parameters are used."))
        return None


def _first_cases(batches: NamedBatches, layer: Data, count: int) -> Iterator[Array]:
    """Gives a data layer's values for the first `count` cases, a few at a time."""
    for name, matrices in batches():
        whole = conform(matrices, {layer.matrix: layer.width}, name)[layer.matrix]
        batch = Checked([whole]).select(slice(count))
        for first in range(0, batch.cases, CASES_AT_A_TIME):
            [matrix] = batch.select(slice(first, first + CASES_AT_A_TIME))
            yield as_floats(matrix)[layer.start : layer.start + layer.outputs]
        count -= batch.cases
        if not count:
            return


def data_spec(provider: DataProvider) -> DataSpec:
    """The sizes of a provider's data. It is asked only about the matrices that the net reads, as they come up."""
    shapes: dict[int, Shape] = {}

    def look_up(matrix: int) -> int:
        width = provider.get_data_dims(idx=matrix)
        if shape := provider.get_data_shape(idx=matrix):
            shapes[matrix] = Shape(*shape)
        return width

    return DataSpec(look_up, shapes, _class_count(provider), getattr(provider, "label_task", None))


def _class_count(provider: DataProvider) -> int | None:
    try:
        return int(provider.get_num_classes()) if hasattr(provider, "get_num_classes") else None
    except DataProviderException:  # a net can do without the names of its classes
        return None
