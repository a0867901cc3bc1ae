"""`cmlmi rollback`"""

import click

from cmlmi_spark.cli import options


@click.command()
@click.argument("number", metavar="[VERSION]", type=click.IntRange(min=1), required=False)
@options.workspace
@options.as_json
def command(number: int | None, workspace: "options.Workspace", as_json: bool) -> None:
    """Go back to an earlier model and index.

    This publishes a new version, so it can be undone too. Without VERSION, it undoes the latest
    change to the model or the index. The tags that label files brought go back as well, and stay
    in the verdict log's history. Answers given through 'correct', 'teach' or the gallery stand,
    and so do the exclusions and the collection's location.

    \b
    Examples:
      cmlmi rollback -w workspace
      cmlmi rollback 12 -w workspace
    """
    from cmlmi_spark.cli.output import print_summary
    from cmlmi_spark.index.keeping_out import without_excluded
    from cmlmi_spark.migrate.storing import migrate
    from cmlmi_spark.progress import log
    from cmlmi_spark.upkeep.verification import refuse_damage
    from cmlmi_spark.verdicts.recording import note_rollback
    from cmlmi_spark.workspace.restoring import roll_back
    from cmlmi_spark.workspace.versions import Version

    def prepare(target: Version, current: Version) -> Version:
        refuse_damage(workspace, target, before="search")
        migrate(workspace, target)
        return without_excluded(workspace, target, current)

    before = workspace.current()
    with workspace.running("rollback"):
        version = roll_back(workspace, number, prepare)
        n_withdrawn = note_rollback(workspace, before, version)
    print_summary(version, as_json, **({"withdrawn": n_withdrawn} if n_withdrawn else {}))
    if n_withdrawn:
        log.warning(
            "This withdrew %d of the verdicts that label files gave. 'cmlmi rollback %d' restores "
            "them. Even after gc, 'cmlmi verdicts --withdrawn --source rollback --format csv' "
            "prints them as a table for 'cmlmi correct'.",
            *(n_withdrawn, before.number),
        )
