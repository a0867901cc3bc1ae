"""`cmlmi teach`"""

import shlex
from typing import Any

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.output import print_json, print_table


@click.command()
@click.argument("word")
@click.argument("images", nargs=-1, metavar="[IMAGE]...")
@click.option(
    "--not",
    "counterexamples",
    multiple=True,
    metavar="IMAGE",
    help="An image that does not show the word. Repeatable.",
)
@options.workspace
@click.option("--master", metavar="URL", help="Run on Spark. By default only much work does.")
@options.config
@options.as_json
def command(
    word: str,
    images: tuple[str, ...],
    counterexamples: tuple[str, ...],
    workspace: "options.Workspace",
    as_json: bool,
    **given: Any,
) -> None:
    """Record examples of a word, learn it from all its verdicts, and tag the collection with it.

    An IMAGE is a name in the collection, or a file or folder inside or outside it. No other word
    changes. With text columns or under --preset best, a word needs no example.

    \b
    Examples:
      cmlmi teach heron lake/0001.jpg lake/0007.jpg --not lake/0002.jpg -w workspace
      cmlmi teach 'grey heron' ~/herons/ -w workspace
      cmlmi teach heron -w workspace
    """
    from cmlmi_spark.cli.running import job
    from cmlmi_spark.jobs.teaching import teach

    with job(workspace, given) as (runner, _):
        taught = teach(runner, workspace, word, images, counterexamples)
    if as_json:
        print_json({**vars(taught), "found": [hit._asdict() for hit in taught.found]})
        return
    verdicts = f"{taught.yes:,} yes and {taught.no:,} no"
    print(f"Version {taught.version}: learned {taught.word!r} from {verdicts}.")
    print(f"It is likely on {taught.likely:,} of {taught.images:,} images.")
    if taught.quality is not None:
        print(f"Its average precision, from 0 to 1, is estimated at {taught.quality:.2f}.")
    if taught.found:
        print()
        print_table(["likeliest unanswered", "probability"], (hit[:2] for hit in taught.found))
    if taught.note:
        review = f"cmlmi review {shlex.quote(taught.word)} {options.same_workspace()}"
        print(f"\nNote: {taught.note}. For the questions that help most, run: {review}")
