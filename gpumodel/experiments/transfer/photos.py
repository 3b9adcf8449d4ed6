"""The pictures that a run is to learn from, and their batch folder."""

import hashlib
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from gpumodel.errors import UserError
from gpumodel.experiments.transfer.backbone import Backbone
from gpumodel.experiments.transfer.recipe import Budget, choose_side
from providers.datasets.images import Storage, make_images
from providers.datasets.listing import Listing
from providers.datasets.parallel import map_items
from providers.datasets.sources import Reading, list_images
from providers.datasets.splitting import TRAIN, Division
from providers.datasets.writer import new_batch_folder, save_meta
from providers.decoding import inspect_image
from providers.levels import Levels
from providers.outputs import file_digest
from providers.sides import Sides

SCRATCH_SIDE = 64
TEST_SHARE = 0.15  # for each of the two parts that are not trained on
ENOUGH_TO_TEST = 2000
FILES_MEASURED = 100


@dataclass(frozen=True)
class Preparation:
    """How to read and store the pictures, by the options of these names. What is None follows from the data."""

    reading: Reading = field(default_factory=Reading)
    size: Sides | None = None
    fit: str | None = None
    levels: Levels | None = None
    test_share: float | None = None

    def given(self) -> dict[str, str]:
        values = vars(self.reading) | {name: value for name, value in vars(self).items() if name != "reading"}
        return {name: str(value) for name, value in values.items() if value is not None}


class Photos:
    def __init__(self, source: Path, preparation: Preparation) -> None:
        if not source.exists():
            raise UserError(f"{source}: no such file or folder. Give a folder of classes' folders, or a CSV file.")
        self._asked = preparation
        self._listing: Listing = list_images(source, preparation.reading)

    @cached_property
    def digest(self) -> str:
        """Of the files' content, labels and parts, wherever they lie."""
        listing = self._listing
        whole = hashlib.sha256(ascii((listing.labelling, listing.parts)).encode())
        for digest in map_items(content_digest, listing.files):
            whole.update(digest)
        return whole.hexdigest()

    def write(self, folder: Path, backbone: Backbone | None, budget: Budget, warn: Callable[[str], None]) -> None:
        asked, cases = self._asked, max(self._listing.parts.count(TRAIN), 1)
        side = asked.size or (choose_side(backbone, self._usual_side(), cases, budget) if backbone else SCRATCH_SIDE)
        channels = backbone.image.channels if backbone else None
        # Nothing is cut off by default, since the part that decides a class may lie anywhere.
        storage = Storage(side, channels, asked.fit or "squash", levels=asked.levels)
        division = Division(asked.test_share or min(TEST_SHARE, ENOUGH_TO_TEST / cases), holds_out=True)
        with new_batch_folder(folder) as staging:
            # A mirror image may mean something else, as writing does.
            save_meta(staging, make_images(self._listing, storage, division, staging, warn) | {"mirror": 0})

    def _usual_side(self) -> float:
        files = self._listing.files
        found = map_items(inspect_image, files[:: max(len(files) // FILES_MEASURED, 1)])
        return math.sqrt(statistics.median([math.prod(image.size) for image in found if image] or [1]))


def content_digest(path: Path) -> bytes:
    try:
        return bytes.fromhex(file_digest(path))
    except OSError:  # it is named when the pictures are read
        return b""
