"""`cmlmi annotate`"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.output import print_csv, print_json, print_table

if TYPE_CHECKING:
    from cmlmi_spark.models.tagging import Tag

COLUMNS = ["image", "word", "probability", "box", "note"]


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@options.workspace
@options.tag_choice
@options.output_format
def command(paths: tuple[str, ...], location: str, output_format: str, **choice: Any) -> None:
    """Tag files, or whole folders, with the current model.

    A box is the region that gave the evidence: left, top, right and bottom, in fractions.

    \b
    Examples:
      cmlmi annotate photo.jpg -w workspace
      cmlmi annotate inbox/ -w workspace --precision 0.8 --format jsonl
    """
    from cmlmi_spark.api.options import tag_choice
    from cmlmi_spark.models.annotation import annotate, find_files
    from cmlmi_spark.models.model import load_model
    from cmlmi_spark.workspace.versions import Workspace

    workspace = Workspace.at(location)
    model = load_model(workspace.model_folder(workspace.current()))
    tagged = annotate(model, find_files(paths), tag_choice(**choice))
    if output_format == "jsonl":
        for image, tags in tagged:
            print_json({"image": image, "tags": [_as_json(tag) for tag in tags]})
    else:
        (print_csv if output_format == "csv" else print_table)(COLUMNS, _rows(tagged))


def _as_json(tag: "Tag") -> dict[str, Any]:
    marks = {"zero_shot": True} if tag.examples == 0 else {}
    return {"word": tag.word, "probability": tag.probability, "box": tag.box, **marks}


def _rows(tagged: Iterable[tuple[str, list["Tag"]]]) -> Iterator[list[Any]]:
    for image, tags in tagged:
        if not tags:
            yield [image, None, None, None, "no tag passes"]
        for tag in tags:
            box = tag.box and " ".join(f"{edge:g}" for edge in tag.box)
            yield [image, tag.word, tag.probability, box, None if tag.examples else "no example"]
