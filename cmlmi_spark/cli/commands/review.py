"""`cmlmi review`"""

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.output import print_questions
from cmlmi_spark.progress import log


@click.command()
@click.argument("word", nargs=-1, metavar="[WORD]")
@options.workspace
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    default=20,
    show_default=True,
    metavar="N",
    help="How many questions to ask.",
)
@options.output_format
def command(word: tuple[str, ...], location: str, limit: int, output_format: str) -> None:
    """List the questions that are best worth answering.

    With no WORD, they are the unlabelled images' doubtful tags that would gain and teach most.
    Write yes or no in the column `answer`, give the file to 'cmlmi correct', and run 'cmlmi train
    --changed'. A row that you leave empty is not asked again for 30 days.

    \b
    Examples:
      cmlmi review heron -w workspace --format csv > questions.csv
      cmlmi review -w workspace --limit 50
    """
    from cmlmi_spark.index.reader import Index
    from cmlmi_spark.review.questions import review
    from cmlmi_spark.workspace.records import Records
    from cmlmi_spark.workspace.versions import Workspace

    index = Index.open(Workspace.at(location))
    questions = [it._asdict() for it in review(index, " ".join(word) if word else None, limit)]
    records = Records.open(index.workspace.folder, index.manifest.records)
    print_questions(["word", "probability"], questions, records, output_format)
    if len(questions) < limit:
        log.info("Every other image is answered, skipped, a near copy of another, or a test image.")
