"""`cmlmi promote`"""

import click

from cmlmi_spark.cli import options


@click.command()
@options.workspace
def command(workspace: "options.Workspace") -> None:
    """Make the model that waits as a candidate the current one.

    \b
    Examples:
      cmlmi train --labels labels.csv -w workspace --no-promote
      cmlmi status -w workspace
      cmlmi promote -w workspace
    """
    from cmlmi_spark.progress import log
    from cmlmi_spark.upkeep.verification import refuse_damage
    from cmlmi_spark.verdicts.log import Log
    from cmlmi_spark.workspace.restoring import promote

    version = promote(workspace, lambda it: refuse_damage(workspace, it, before="promotion"))
    print(f"Version {version.number}: the model is current. 'cmlmi reindex' brings it to search.")
    if Log(workspace.folder).answers.parts():
        log.info("'cmlmi train --changed' adds what has been taught since it was trained.")
