"""Keeps `run.json` up to date."""

import json
import secrets
import threading
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar

from gpumodel.driver import IGPUModel, events
from gpumodel.observers import provenance
from gpumodel.observers.bystander import Bystander
from gpumodel.options import Option, RangeOptionParser
from gpumodel.runs import Launch, Metadata, Parent
from gpumodel.runs.metadata import METADATA_FILE, read_metadata, write_metadata
from providers.paths import expand_home


class RunRecorder(Bystander):
    subject = f"The run's {METADATA_FILE}"
    state_types: ClassVar = {"id": str}

    def __init__(self, model: IGPUModel) -> None:
        super().__init__(model)
        self._folder = Path()
        self._metadata: Metadata | None = None
        self._enquiry: threading.Thread | None = None

    def record(self, event: events.Event) -> None:
        match event:
            case events.WorkBegan(folder, branched):
                self._folder = folder
                self._begin(branched)
            case events.RoundFinished() if self._enquiry and not self._enquiry.is_alive():
                self._enquiry = None
                self._write()
            case events.TrainingEnded(status=status, error=error) if self._metadata:
                if self._enquiry:
                    self._enquiry.join()
                self._metadata.status, self._metadata.error = status, error
                self._metadata.launches[-1].ended = _now()
                self._write()
                self._metadata = self._enquiry = None

    def _write(self) -> None:
        if self._metadata:
            self._metadata.launches[-1].device = self.model.describe_device()  # a GPU may have given way to the CPU
            write_metadata(self._folder, self._metadata)

    def _begin(self, branched: bool) -> None:
        model, loaded_id = self.model, self.state.get("id")
        if (self._folder / METADATA_FILE).exists():
            metadata = read_metadata(self._folder)
        else:
            metadata = Metadata(loaded_id if loaded_id and not branched else secrets.token_hex(4))
        self.state["id"] = metadata.id
        if branched and model.load_dic:
            state = model.load_dic["model_state"]
            metadata.parent = Parent(
                loaded_id, str(model.load_dic["path"].resolve()), state["epoch"], state["batchnum"]
            )

        metadata.name, metadata.model, metadata.seed = model.watching.run_name, model.model_name, model.run_seed
        metadata.status, metadata.error = "running", ""
        metadata.options = {option.letter: _plain_value(option) for option in model.options.values()}
        metadata.hyperparameters = model.get_hyperparameters()
        command = [*model.op.program, *model.op.arguments]
        launch = Launch(_now(), command, str(Path.cwd()), model.describe_device(), provenance.versions())
        earlier = {file: copy for before in metadata.launches for file, copy in before.sources.items()}
        metadata.launches.append(launch)
        self._metadata = metadata

        code = provenance.user_modules(model, model.train_data_provider, *model.observers)
        files = [*code, *model.get_source_files()]
        launch.sources = provenance.copy_sources(files, self._folder, len(metadata.launches), earlier)
        self._write()
        home = provenance.code_folder(files)
        self._enquiry = threading.Thread(target=self._enquire, args=(launch, home), name="provenance", daemon=True)
        self._enquiry.start()

    def _enquire(self, launch: Launch, home: Path) -> None:
        """The slow questions, which are answered while the first batch computes."""
        model = self.model
        launch.git_commit, launch.git_dirty = provenance.git_state(home)
        if model.data_path:
            batches = [*model.train_batch_range, *model.test_batch_range, *(model.watching.valid_batch_range or ())]
            launch.data_fingerprint = provenance.data_fingerprint(expand_home(model.data_path), batches)


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="milliseconds")


def _plain_value(option: Option) -> Any:
    """As JSON holds it, or else as it is typed."""
    if option.value and option.parser is RangeOptionParser:
        return option.get_str_value()
    try:
        return json.loads(json.dumps(option.value, allow_nan=False))
    except (TypeError, ValueError):
        return option.get_str_value()
