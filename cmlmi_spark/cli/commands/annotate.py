"""`cmlmi annotate`"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.output import print_csv, print_json, print_table

if TYPE_CHECKING:
    from cmlmi_spark.models.tagging import Tags

COLUMNS = ["image", "word", "probability", "box", "note", "boxes"]


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@options.workspace
@options.tag_choice
@click.option(
    "--draw",
    metavar="FOLDER",
    help="Also write each picture there, with its boxes and a heat map for each tag.",
)
@options.output_format
def command(
    paths: tuple[str, ...], location: str, draw: str | None, output_format: str, **choice: Any
) -> None:
    """Tag files, or whole folders, with the current model.

    A box is where the word is: left, top, right and bottom, in fractions. A tag has one for each
    instance, best first.

    \b
    Examples:
      cmlmi annotate photo.jpg -w workspace
      cmlmi annotate inbox/ -w workspace --precision 0.8 --format jsonl
      cmlmi annotate inbox/ -w workspace --min-probability 0.5 --draw drawn/
    """
    from cmlmi_spark.models.annotation import annotate, find_files
    from cmlmi_spark.models.model import load_model
    from cmlmi_spark.models.tagging import tag_choice, tags_as_json
    from cmlmi_spark.words.thesaurus import Thesaurus
    from cmlmi_spark.words.vocabulary import with_words
    from cmlmi_spark.workspace.versions import Workspace

    workspace = Workspace.at(location)
    version = workspace.current()
    folder = with_words(workspace.model_folder(version))
    model = load_model(folder, Thesaurus.of(workspace, version))
    tagged = annotate(model, find_files(paths), tag_choice(**choice), draw)
    if output_format == "jsonl":
        for image, tags in tagged:
            print_json({"image": image, **tags_as_json(tags)})
    elif output_format == "csv":
        print_csv(COLUMNS, _rows(tagged))
    else:
        print_table(COLUMNS[:-1], (row[:-1] for row in _rows(tagged)))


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
