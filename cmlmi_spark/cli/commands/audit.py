"""`cmlmi audit`"""

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.output import print_questions


@click.command()
@options.workspace
@click.option("--problem", type=click.Choice(["missing", "wrong"]), help="Only this kind.")
@options.count("--limit", 50, "At most this many of each kind.")
@options.output_format
def command(
    workspace: "options.Workspace", problem: str | None, limit: int, output_format: str
) -> None:
    """List the training tags that are most likely missing, and then those most likely wrong.

    Each probability comes from a model that never saw the image. Under `answer`, write yes if
    the image shows the word and no if it does not, and give the table to 'cmlmi correct'.

    \b
    Examples:
      cmlmi audit -w workspace
      cmlmi audit -w workspace --problem missing --limit 500 --format csv > review.csv
      cmlmi correct review.csv -w workspace
    """
    from cmlmi_spark.evaluation.audit import read_suggestions
    from cmlmi_spark.verdicts.standing import Verdicts

    problems = [problem] if problem else ["missing", "wrong"]
    verdicts = Verdicts.of(workspace, workspace.current())
    suggestions = read_suggestions(workspace, problems, limit, verdicts.are_answered)
    print_questions(["word", "problem", "probability"], suggestions, workspace, output_format)
