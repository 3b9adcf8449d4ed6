"""A person's image files and their labels, as a folder of classes or as a CSV file."""

from dataclasses import dataclass
from pathlib import Path

from providers.datasets.class_folders import list_class_folders
from providers.datasets.csv_labels import LabelFormat
from providers.datasets.csv_listing import list_table
from providers.datasets.csv_table import read_table
from providers.datasets.listing import Listing
from providers.errors import UserError
from providers.tasks import CLASSES


@dataclass(frozen=True)
class Reading:
    """What the user says about a source, by the options of these names. All but `task` are for a CSV file."""

    task: str | None = None
    image_dir: Path | None = None
    path_column: str | None = None
    label_columns: list[str] | None = None
    label_separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None


def list_images(source: Path, said: Reading) -> Listing:
    if not source.is_dir():
        table = read_table(source, said.image_dir or source.parent, said.encoding or "utf-8", said.path_column)
        return list_table(table, said.label_columns, LabelFormat(said.task, said.label_separator, said.decimal))
    if said not in (Reading(), Reading(CLASSES)):
        raise UserError(f"{source}: a folder gives each image one class. For these options, give a CSV file instead.")
    return list_class_folders(source, said.task)
