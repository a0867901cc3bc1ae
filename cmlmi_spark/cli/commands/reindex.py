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
    location: str,
    labels: str | None,
    allow_deletions: bool,
    read_dates: bool,
    config: str | None,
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
    from cmlmi_spark.cli.running import runner_for
    from cmlmi_spark.jobs.label_sources import check_labels
    from cmlmi_spark.jobs.reindex import check_reindex, reindex
    from cmlmi_spark.jobs.remembering import settings_for
    from cmlmi_spark.workspace.versions import Workspace

    workspace = Workspace.at(location)
    check_reindex(workspace, images, allow_deletions)
    settings = settings_for(workspace, workspace.current(), config, options.overrides(given))
    check_labels(labels, settings.labels)
    with workspace.running("reindex"), runner_for(settings.spark) as runner:
        version = reindex(
            runner,
            workspace,
            settings,
            images,
            labels=labels,
            allow_deletions=allow_deletions,
            read_dates=read_dates,
        )
    print_summary(version, as_json)
