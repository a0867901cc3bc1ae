"""`cmlmi duplicates`"""

import click

from cmlmi_spark.cli import options
from cmlmi_spark.progress import log


@click.command()
@options.workspace
@options.output_format
def command(workspace: "options.Workspace", output_format: str) -> None:
    """List the groups of copies and near copies, the most alike first.

    A likeness of 1 means the same bytes. Lower ones are pictures that were resized, saved again or
    slightly cropped, and some that only look very alike. No image is read or changed.

    \b
    Examples:
      cmlmi duplicates -w workspace
      cmlmi duplicates -w workspace --format csv > duplicates.csv
    """
    from cmlmi_spark.cli.output import print_rows
    from cmlmi_spark.cli.running import runner_for
    from cmlmi_spark.jobs.duplicates import Duplicates, find_duplicates, newest_features
    from cmlmi_spark.settings.sections import SparkSettings

    version = workspace.current()
    features = newest_features(workspace.folder, version)
    with runner_for(SparkSettings()) as runner:
        groups = find_duplicates(runner, workspace.folder, version.catalogue, features)
    rows = [(n, image, it.likeness) for n, it in enumerate(groups, 1) for image in it.images]
    if output_format == "jsonl":
        print_rows(output_format, Duplicates._fields, groups)
    else:
        print_rows(output_format, ["group", "image", "likeness"], rows)
    log.info("Groups: %s, with %s images.", f"{len(groups):,}", f"{len(rows):,}")
