"""`cmlmi search`"""

from typing import TYPE_CHECKING

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.options import Count, Fraction
from cmlmi_spark.progress import log

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from cmlmi_spark.index.reader import Results
    from cmlmi_spark.runners.runner import Runner


@click.command()
@click.argument("query", nargs=-1)
@options.workspace
@click.option(
    "--like",
    multiple=True,
    metavar="IMAGE",
    help="Rank by likeness to an image of the collection, or to any file. Repeatable.",
)
@click.option("--text", metavar="SENTENCE", help="Rank by a description. Needs --preset best.")
@click.option(
    "--limit",
    default="20",
    show_default=True,
    metavar="N|all",
    type=Count(),
    help="How many images to print.",
)
@click.option(
    "--min-probability",
    type=Fraction(0, 1),
    metavar="P",
    help="Keep only images that score at least this; 0.5 keeps the likely ones.",
)
@click.option("--untagged", is_flag=True, help="Keep only images that no person gave the word.")
@click.option("--people", is_flag=True, help="Count people's tags as certain.")
@options.output_format
def command(
    query: tuple[str, ...],
    workspace: "options.Workspace",
    like: tuple[str, ...],
    text: str | None,
    limit: int | str,
    min_probability: float | None,
    untagged: bool,
    people: bool,
    output_format: str,
) -> None:
    """Rank the indexed images by their probability of matching.

    QUERY has words in any letter case, "quoted phrases", AND, OR, NOT and brackets. Words side by
    side mean AND. COLUMN:TEXT and COLUMN:A..B keep the images with that in their record; folder:
    and taken: need no records. --like and --text rank the matches, or with no QUERY all the images.

    \b
    Examples:
      cmlmi search tiger -w workspace
      cmlmi search 'tiger AND ("tall grass" OR water) NOT snow' -w workspace
      cmlmi search tiger -w workspace --untagged --min-probability 0.8 --limit all --format csv
      cmlmi search 'tiger title:Bengal date:1900..1910 folder:box2' -w workspace
      cmlmi search tiger --like zoo/0001.jpg -w workspace
    """
    from cmlmi_spark.cli.output import print_rows
    from cmlmi_spark.jobs.searching import search

    is_by_likeness = bool(like) or text is not None
    if not query and not is_by_likeness:
        raise click.UsageError("Give a QUERY, --like IMAGE or --text SENTENCE.")
    if not query and (min_probability or untagged or people):
        raise click.UsageError("--min-probability, --untagged and --people need a QUERY of words.")
    most = None if limit == "all" else int(limit)
    filters = min_probability, untagged, people
    results = search(workspace, " ".join(query), like, text, most, *filters, _runner)
    if output_format != "table":
        print_rows(output_format, ["image", "score", "id"], results.hits)
    elif results.hits:
        _print_table(results, marks_likely=not is_by_likeness)
    if not results.total:
        log.info("No image matches.")
    elif not is_by_likeness:
        _note_the_rest(results, is_table=output_format == "table")


def _runner() -> "AbstractContextManager[Runner]":
    from cmlmi_spark.cli.running import runner_for
    from cmlmi_spark.settings.sections import SparkSettings

    return runner_for(SparkSettings())


def _print_table(results: "Results", marks_likely: bool) -> None:
    from cmlmi_spark.cli.output import print_table

    header = ["image", "score", "id"][: 3 if any(hit.id for hit in results.hits) else 2]
    rows = [[*hit[: len(header)]] for hit in results.hits]
    if marks_likely:
        header.append("match")
        for place, row in enumerate(rows):
            row.append("likely" if place < results.likely else "unlikely")
    print_table(header, rows)


def _note_the_rest(results: "Results", is_table: bool) -> None:
    from cmlmi_spark.index.reader import LIKELY

    n_shown, n_unlikely = len(results.hits), results.total - results.likely
    note = f"{results.likely:,} likely {'match' if results.likely == 1 else 'matches'}"
    if n_unlikely:
        note += f", and {n_unlikely:,} unlikely, which --min-probability {LIKELY} leaves out"
    if n_shown < results.total:
        note += f". Showing {n_shown:,}; --limit shows more"
    if n_unlikely or is_table:
        log.info("%s.", note)
