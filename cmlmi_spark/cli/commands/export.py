"""`cmlmi export`"""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from cmlmi_spark.cli import options
from cmlmi_spark.cli.output import print_json
from cmlmi_spark.errors import InputError
from cmlmi_spark.progress import log

if TYPE_CHECKING:
    from cmlmi_spark.export.destinations import Format

TABLES = ("csv", "jsonl", "parquet")


@click.command()
@click.argument("target", required=False)
@options.workspace
@click.option(
    "--format",
    "output_format",
    type=click.Choice([*TABLES, "xmp", "coco", "label-studio"]),
    help="The default is TARGET's extension, or csv on standard output.",
)
@options.tag_choice
@click.option("--new", is_flag=True, help="Only the tags that no label file gave.")
@click.option(
    "--leave-out",
    multiple=True,
    metavar="WORD",
    help="Export neither this word nor any below it in the thesaurus. Repeatable.",
)
@click.option("--leave-out-file", metavar="FILE", multiple=True, help="The same, one word a line.")
@click.option(
    "--since",
    metavar="CURSOR",
    help="Only the upserts and deletions after this cursor, or version, of an earlier export.",
)
@click.option(
    "--sidecar-name",
    type=click.Choice(["a.jpg.xmp", "a.xmp"]),
    help="For new sidecars: as darktable and digiKam name them (the default), or as Adobe does.",
)
@click.option(
    "--image-url",
    metavar="PREFIX",
    help="For Label Studio: what comes before an image's name in its address.",
)
@click.option("--overwrite", is_flag=True, help="Replace TARGET if that file or table exists.")
@click.option("--spark", "on_spark", is_flag=True, help="Run on Spark; a table becomes a folder.")
@options.master
@options.config
@options.as_json
def command(
    target: str | None,
    workspace: "options.Workspace",
    output_format: str | None,
    new: bool,
    leave_out: tuple[str, ...],
    leave_out_file: tuple[str, ...],
    since: str | None,
    sidecar_name: str | None,
    image_url: str | None,
    overwrite: bool,
    on_spark: bool,
    master: str | None,
    config: str | None,
    as_json: bool,
    **choice: Any,
) -> None:
    """Write the index's tags as a table, as XMP sidecars, or for an annotation tool.

    A table goes to TARGET, which is a file or a Spark table's name after 'table:', or to standard
    output. Sidecars go beside the images, or into the folder TARGET; they keep all that they hold,
    and the images are never modified. Label Studio's tasks get their labelling configuration
    beside them, in a file that ends in .xml. Unless options choose the words, only a table gets
    those that are less likely than 0.5, and not the CSV of a workspace with fields.

    \b
    Examples:
      cmlmi export tags.csv -w workspace
      cmlmi export new.csv -w workspace --new --precision 0.9 --leave-out 'Ethnic groups'
      cmlmi export -w workspace --format xmp --precision 0.8
      cmlmi export boxes.json -w workspace --format coco --min-probability 0.5
      cmlmi export tasks.json -w workspace --format label-studio --precision 0.5
      cmlmi export changes.jsonl -w workspace --since "$cursor" --json
      cmlmi export s3://bucket/tags -w workspace --format parquet --spark
      cmlmi export table:photos.tags -w workspace --overwrite
    """
    from cmlmi_spark.export.coco import Coco
    from cmlmi_spark.export.cursors import Cursor
    from cmlmi_spark.export.destinations import OneFile, Parts, TargetFile
    from cmlmi_spark.export.exporting import kept_from_gc, plan_shares, summarise
    from cmlmi_spark.export.field_values import ImageRows
    from cmlmi_spark.export.label_studio import Tasks
    from cmlmi_spark.export.selection import Selection
    from cmlmi_spark.export.sidecars import Sidecars
    from cmlmi_spark.export.table_formats import Table
    from cmlmi_spark.index.reader import LIKELY, Index
    from cmlmi_spark.models.learning.word_selection import read_vocabulary
    from cmlmi_spark.models.tagging import tag_choice
    from cmlmi_spark.runners.runner import SPARK_TABLE, Runner
    from cmlmi_spark.settings import load_settings
    from cmlmi_spark.storage import Folder

    target, on_spark = None if target == "-" else target, on_spark or master is not None
    table = target.removeprefix(SPARK_TABLE) if target and target.startswith(SPARK_TABLE) else None
    if table is not None and output_format:
        raise InputError("A Spark table has the session's own format: leave out --format.")
    output_format = output_format or (_format_of(target) if table is None else "parquet")
    if sidecar_name and output_format != "xmp":
        raise InputError("--sidecar-name is for sidecars: add --format xmp, or leave it out.")
    if image_url and output_format != "label-studio":
        raise InputError("--image-url is for tasks: add --format label-studio, or leave it out.")
    if not target and output_format == "label-studio":
        raise InputError("Label Studio needs two files: name a TARGET, such as tasks.json.")
    if (
        not target
        and output_format != "xmp"
        and (on_spark or as_json or output_format == "parquet")
    ):
        cause = "Spark" if on_spark else "--json" if as_json else "Parquet"
        raise InputError(f"With {cause}, the table cannot go to standard output: name a TARGET.")
    settings = load_settings(config, {"spark": {"master": master}}, workspace.current().extraction)
    for file in leave_out_file:
        if not (listed := read_vocabulary(file)):
            raise InputError(f"{file} names no word to leave out: write one a line.")
        leave_out += tuple(listed)
    with kept_from_gc(workspace), ExitStack() as stack:
        index = Index.open(workspace)
        cursor = Cursor.of(index)
        # Other tools, and a CSV with a row for each image, show an unlikely tag like any other.
        is_bare = output_format not in TABLES or (
            output_format == "csv" and index.vocabulary.fields
        )
        if is_bare and not _is_given("top", "min_probability", "precision"):
            choice["min_probability"] = LIKELY
        selection = Selection.of(index, tag_choice(**choice), new, leave_out)
        by_image = ImageRows(index.vocabulary.fields, selection.choice, index.thesaurus)
        form: Format = Table(output_format, by_image)
        if output_format == "coco":
            form = Coco(index, selection.left_out)
        elif output_format == "label-studio":
            form = tasks = Tasks.of(index, selection, image_url)
            stack.enter_context(tasks.configured_beside(str(target), overwrite))
        destination: Sidecars | Parts | OneFile
        if output_format == "xmp":
            root = Folder.at(target) if target else index.collection
            destination = Sidecars(index, root, short_names=sidecar_name == "a.xmp")
        elif table is None and on_spark:
            destination = Parts(Folder.at(str(target)), form)
        elif table is None:
            destination = OneFile(TargetFile.at(target, overwrite) if target else None, form)
        shares = plan_shares(index, selection, since)
        if on_spark or table is not None:
            from cmlmi_spark.spark.export import export_table
            from cmlmi_spark.spark.runner import SparkRunner
            from cmlmi_spark.spark.session import spark_session

            spark = stack.enter_context(spark_session(settings.spark))
        if table is not None:
            outcome = export_table(spark, shares, table, overwrite)
        else:
            outcome = destination.write(shares, SparkRunner(spark) if on_spark else Runner())
    cursor.remember(workspace)
    summary = summarise(index, outcome) | {"cursor": str(cursor)}
    if as_json:
        print_json(summary)
    else:
        counts = f"images: {summary['upserts']:,}"
        if output_format == "xmp":
            counts += f"; sidecars changed: {summary['sidecars']:,}"
        elif since is not None and output_format in TABLES:
            counts += f"; deletions: {summary['deletions']:,}"
        log.info("Exported version %d (%s)", summary["version"], counts)


def _is_given(*names: str) -> bool:
    sources = map(click.get_current_context().get_parameter_source, names)
    return any(source != ParameterSource.DEFAULT for source in sources)


def _format_of(target: str | None) -> str:
    extension = target.rstrip("/").rpartition(".")[2].lower() if target else "csv"
    if extension not in TABLES:
        raise InputError(
            f"The name {target} shows no format: end it in .csv, .jsonl or .parquet, "
            "or add --format."
        )
    return extension
