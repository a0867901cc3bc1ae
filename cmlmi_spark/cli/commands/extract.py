"""`cmlmi extract`"""

from typing import Any

import click

from cmlmi_spark.cli import options


@click.command()
@click.argument("images")
@options.workspace
@options.preset
@click.option("--labels", metavar="FILE", help="Take only the images that it labels, for a pilot.")
@options.label_reading
@options.exclusion
@options.inventory
@options.allow_deletions
@options.master
@options.config
@options.as_json
def command(
    images: str,
    workspace: "options.Workspace",
    labels: str | None,
    allow_deletions: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Compute the features of the images that lack them.

    Only new and changed files are read. After a failure, the same command carries on.

    \b
    Examples:
      cmlmi extract photos/ -w workspace
      cmlmi extract photos/ -w workspace --labels labels.csv
    """
    from cmlmi_spark.cli.output import print_summary
    from cmlmi_spark.cli.running import job
    from cmlmi_spark.jobs.extraction import extract

    with job(workspace, given, labels, is_first=True) as (runner, settings):
        version = extract(
            runner, workspace, images, settings, labels=labels, allow_deletions=allow_deletions
        )
    print_summary(version, as_json)
