"""`cmlmi reindex`"""

from typing import Any

import click

from cmlmi_spark.cli import options


@click.command()
@click.argument("images", required=False)
@options.workspace
@click.option("--labels", metavar="FILE", help="Tags and rejections to apply, without training.")
@options.records
@options.label_reading
@options.exclusion
@options.inventory
@options.allow_deletions
@click.option("--read-dates", is_flag=True, help="Read the capture dates that are not yet kept.")
@options.master
@options.config
@options.as_json
def command(
    images: str | None,
    workspace: "options.Workspace",
    labels: str | None,
    allow_deletions: bool,
    read_dates: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Bring the index up to date with the folder and the model.

    Only new and changed files are read, and a new model scores the stored features. Searches
    answer from the previous index until this has finished. Give IMAGES if the folder has moved.

    \b
    Examples:
      cmlmi reindex -w workspace
      cmlmi reindex -w workspace --labels corrections.csv
      cmlmi reindex -w workspace --records catalogue.csv
      cmlmi reindex -w workspace --inventory s3://reports/daily/2026-03-01T01-00Z/manifest.json
      cmlmi reindex /new/place/photos -w workspace --json
    """
    from cmlmi_spark.cli.output import print_summary
    from cmlmi_spark.cli.running import job
    from cmlmi_spark.jobs.reindex import reindex

    with job(workspace, given, labels) as (runner, settings):
        flags = {"allow_deletions": allow_deletions, "read_dates": read_dates}
        version = reindex(runner, workspace, settings, images, labels=labels, **flags)
    print_summary(version, as_json)
