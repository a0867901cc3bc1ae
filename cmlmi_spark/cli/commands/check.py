"""`cmlmi check`"""

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.output import print_questions
from cmlmi_spark.progress import log


@click.command()
@options.workspace
@options.precision("The precision that is wanted. The sample tells most about that one.", 0.9)
@options.count("--limit", 300, "How many tags to ask about.")
@options.output_format
def command(
    workspace: "options.Workspace", precision: float, limit: int, output_format: str
) -> None:
    """List a random sample of the model's tags on unlabelled images, to learn how right they are.

    Write yes or no in the column `answer`, from the top down. The answers set the thresholds of
    every --precision once 'cmlmi correct' has recorded them and 'cmlmi train --changed' has run.

    \b
    Examples:
      cmlmi check -w workspace --format csv > checks.csv
      cmlmi check -w workspace --precision 0.8 --limit 500
    """
    from cmlmi_spark.index.reader import Index
    from cmlmi_spark.review.checking import draw

    tags = draw(Index.open(workspace), precision, limit).to_pylist()
    print_questions(["word", "probability"], tags, workspace, output_format)
    if len(tags) < limit:
        log.info("The model has no other unanswered tag on an image that nobody has labelled.")
