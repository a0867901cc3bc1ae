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
    location: str,
    labels: str | None,
    allow_deletions: bool,
    config: str | None,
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
    from cmlmi_spark.cli.running import runner_for
    from cmlmi_spark.collection.deletion_guards import check_collection
    from cmlmi_spark.jobs.extraction import extract
    from cmlmi_spark.jobs.label_sources import check_labels
    from cmlmi_spark.jobs.remembering import settings_for
    from cmlmi_spark.workspace.versions import Workspace

    workspace = Workspace.at(location)
    check_collection(images, workspace, allow_deletions)
    settings = settings_for(workspace, workspace.latest(), config, options.overrides(given))
    check_labels(labels, settings.labels)
    with workspace.running("extract"), runner_for(settings.spark) as runner:
        version = extract(
            runner, workspace, images, settings, labels=labels, allow_deletions=allow_deletions
        )
    print_summary(version, as_json)
