"""`cmlmi annotate`"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.output import print_json, print_rows

if TYPE_CHECKING:
    from cmlmi_spark.models.tagging import Tags

COLUMNS = ["image", "word", "probability", "box", "note", "boxes"]


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@options.workspace
@options.tag_choice
@click.option(
    "--records",
    metavar="FILE",
    help="The files' records. By default, a file of the collection has the workspace's.",
)
@click.option("--image-column", metavar="NAME", help="The records' column that names the image.")
@click.option(
    "--draw",
    metavar="FOLDER",
    help="Also write each picture there, with its boxes and a heat map for each tag.",
)
@options.output_format
def command(
    paths: tuple[str, ...],
    workspace: "options.Workspace",
    records: str | None,
    image_column: str | None,
    draw: str | None,
    output_format: str,
    **choice: Any,
) -> None:
    """Tag files, or whole folders, with the current model.

    A box is where the word is: left, top, right and bottom, in fractions. A tag has one for each
    instance, best first.

    \b
    Examples:
      cmlmi annotate photo.jpg -w workspace
      cmlmi annotate inbox/ -w workspace --precision 0.8 --format jsonl
      cmlmi annotate inbox/ -w workspace --records inbox.csv
      cmlmi annotate inbox/ -w workspace --min-probability 0.5 --draw drawn/
    """
    from cmlmi_spark.jobs.file_records import with_records
    from cmlmi_spark.models.annotation import annotate, find_files, tagging_model
    from cmlmi_spark.models.tagging import tag_choice, tags_as_json
    from cmlmi_spark.settings.sections import LabelSettings

    version = workspace.current()
    model = tagging_model(workspace, version)
    reading = LabelSettings(image_column=image_column)
    columns = model.settings.text_columns
    files = with_records(workspace, version, find_files(paths), columns, records, reading)
    ids = {file.shown: file.id for file in files if file.id}
    tagged = annotate(model, files, tag_choice(**choice), draw)
    if output_format == "jsonl":
        for image, tags in tagged:
            named = {"id": ids.get(image)} if ids else {}
            print_json({"image": image, **named, **tags_as_json(tags)})
        return
    shown = COLUMNS if output_format == "csv" else COLUMNS[:-1]
    rows = (row[: len(shown)] + ([ids.get(row[0])] if ids else []) for row in _rows(tagged))
    print_rows(output_format, shown + (["id"] if ids else []), rows)


def _rows(tagged: Iterable[tuple[str, "Tags"]]) -> Iterator[list[Any]]:
    from cmlmi_spark.features.regions import box_cells
    from cmlmi_spark.models.tagging import tag_as_json

    for image, tags in tagged:
        if not tags:
            yield [image, None, None, None, "no tag passes", None]
        for tag in tags:
            best, every = box_cells(tag_as_json(tag))
            note = None if tag.examples else "no example"
            yield [image, tag.word, tag.probability, best, note, every]
