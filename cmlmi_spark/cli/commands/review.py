"""`cmlmi review`"""

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.output import print_questions
from cmlmi_spark.progress import log


@click.command()
@click.argument("word", nargs=-1, metavar="[WORD]")
@options.workspace
@options.count("--limit", 20, "How many questions to ask.")
@options.output_format
def command(
    word: tuple[str, ...], workspace: "options.Workspace", limit: int, output_format: str
) -> None:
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

    index = Index.open(workspace)
    questions = [it._asdict() for it in review(index, " ".join(word) if word else None, limit)]
    print_questions(["word", "probability"], questions, workspace, output_format)
    if len(questions) < limit:
        log.info("Every other image is answered, skipped, a near copy of another, or a test image.")
