"""`cmlmi correct`"""

from typing import Any

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.output import print_json
from cmlmi_spark.progress import log

MOST_THAT_SEARCH_READS_QUICKLY = 50_000


@click.command()
@click.argument("file")
@options.workspace
@click.option("--withdraw", is_flag=True, help="Take back all that was said of these tags.")
@options.who
@options.label_reading
@options.config
@options.as_json
def command(
    file: str,
    workspace: "options.Workspace",
    withdraw: bool,
    who: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Record a label file, or a table from 'review' or 'audit' with its answers.

    Under `answer`, write yes if the image shows the word and no if it does not. An empty cell says
    nothing. Search honours the answers at once, and every training learns from them.

    \b
    Examples:
      cmlmi review heron -w workspace --format csv > answers.csv
      cmlmi correct answers.csv -w workspace
      cmlmi correct answers.csv -w workspace --withdraw
    """
    from cmlmi_spark.jobs.correcting import correct
    from cmlmi_spark.jobs.remembering import settings_for

    settings = settings_for(
        workspace, workspace.current(), given["config"], options.overrides(given)
    )
    recorded = correct(workspace, file, settings.labels, who, withdraw)
    total = recorded.yes + recorded.no + recorded.withdrawn
    if as_json:
        print_json({"recorded": total, **recorded._asdict()})
    else:
        print(
            f"Recorded {recorded.yes:,} yes, {recorded.no:,} no, {recorded.withdrawn:,} withdrawn."
        )
    if total > MOST_THAT_SEARCH_READS_QUICKLY:
        log.info("Searches are slower until 'cmlmi reindex' has taken these in.")
    if total:
        log.info("'cmlmi train --changed' learns from them.")
