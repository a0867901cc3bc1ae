"""`cmlmi labels`"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.output import print_rows
from cmlmi_spark.errors import InputError
from cmlmi_spark.progress import log
from cmlmi_spark.spreadsheet import list_cell

if TYPE_CHECKING:
    import pyarrow as pa

    from cmlmi_spark.runners.runner import Runner
    from cmlmi_spark.settings import Settings
    from cmlmi_spark.storage import Folder

UNSET = {"rejected": [], "complete": True, "group": None, "id": None}
ROWS_PER_BATCH = 10_000


@click.command("labels")
@click.argument("source", metavar="FILE")
@click.option("--images", metavar="IMAGES", help="The folder of images to match the rows with.")
@options.exclusion
@options.field
@options.label_reading
@options.output_format
@options.config
def command(
    source: str, images: str | None, output_format: str, config: str | None, **given: Any
) -> None:
    """Show how a label file is read, and what is wrong with it.

    FILE is CSV, TSV, .xlsx, Parquet, JSON Lines, COCO, Pascal VOC or Label Studio's JSON, or
    table:NAME for a Spark table. With --images it may also be `embedded`, for the images' own
    keywords, or `folders`, for the folders' names.

    \b
    Examples:
      cmlmi labels labels.csv --images photos/
      cmlmi labels embedded --images photos/ --format csv > labels.csv
    """
    from cmlmi_spark.cli.running import runner_for
    from cmlmi_spark.jobs.label_sources import read_source
    from cmlmi_spark.labels.field_columns import check_one_value, fields_of
    from cmlmi_spark.labels.matching import with_tidy_names
    from cmlmi_spark.labels.summary import summarise
    from cmlmi_spark.runners.runner import SPARK_TABLE, Runner
    from cmlmi_spark.settings import load_settings

    settings = load_settings(config, options.overrides(given))
    if images is None and source in ("embedded", "folders"):
        raise InputError(f"`{source}` labels come from the images: add --images IMAGES.")
    if images is None and (given["exclude"] or given["include"]):
        raise InputError("--exclude and --include choose among the images: add --images IMAGES.")
    is_table = source.startswith(SPARK_TABLE)
    with runner_for(settings.spark) if is_table else nullcontext(Runner()) as runner:
        if images is None:
            labels = with_tidy_names(read_source(runner, source, settings.labels))
            check_one_value(labels, fields_of(settings.labels))
        else:
            labels = _labels_of(runner, images, source, settings)
    _print(labels, output_format)
    summarise(labels)


def _labels_of(runner: Runner, images: str, source: str, settings: Settings) -> pa.Table:
    from cmlmi_spark.collection.exclusion import Exclusions
    from cmlmi_spark.collection.listing import list_tree, report_passed_over
    from cmlmi_spark.jobs.label_sources import labels_for
    from cmlmi_spark.labels.summary import warn_of_copies_across_split
    from cmlmi_spark.storage import Folder
    from cmlmi_spark.workspace.sql import Database

    root = Folder.at(images)
    with Database() as db:
        listing = list_tree(db, root, Exclusions().updated(settings.collection, root))
        report_passed_over(listing)
        files = listing.table(db)
        _warn_of_unreadable(root, files["image"].to_pylist())
        labels = labels_for(db, runner, root, listing.files, source, settings.labels)
    warn_of_copies_across_split(labels, files, root)
    return labels


def _warn_of_unreadable(root: Folder, images: list[str]) -> None:
    from cmlmi_spark.collection.listing import unreadable_by_name

    by_reason = defaultdict(list)
    for image in images:
        if reason := unreadable_by_name(root, image):
            by_reason[reason].append(image)
    for reason, (first, *others) in by_reason.items():
        more = f" and {len(others):,} more" if others else ""
        log.warning("%r%s will be skipped: %s", first, more, reason)


def _print(labels: pa.Table, output_format: str) -> None:
    """The optional columns are shown only when some row uses them."""
    used = [
        name
        for name, unset in UNSET.items()
        if any(row[name] != unset for row in _rows(labels.select([name])))
    ]
    header = ["image", "tags", "split", *used]
    rows = (list(row.values()) for row in _rows(labels.select(header)))
    if output_format != "jsonl":
        separator = ";" if output_format == "csv" else "; "
        rows = ([_cell(value, separator) for value in row] for row in rows)
    print_rows(output_format, header, rows)


def _rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    return (row for batch in table.to_batches(ROWS_PER_BATCH) for row in batch.to_pylist())


def _cell(value: Any, separator: str) -> Any:
    """As a label file would have it, so that the CSV reads back the same."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return list_cell(value, separator) if isinstance(value, list) else value
