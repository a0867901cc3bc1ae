"""`cmlmi verify`"""

from typing import TYPE_CHECKING, Any

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.output import print_json

if TYPE_CHECKING:
    from cmlmi_spark.upkeep.verification import Damage, Findings

NO_MODEL_TO_REPAIR_WITH = "once there is a sound model, run 'cmlmi verify --repair' again"
NO_IMAGES_TO_REPAIR_WITH = "run 'cmlmi reindex'"


@click.command()
@options.workspace
@click.option("--repair", is_flag=True, help="Rebuild what follows from other files.")
@click.option("--quick", is_flag=True, help="Read only sizes and footers, not every byte.")
@options.master
@options.config
@options.as_json
def command(
    workspace: "options.Workspace", repair: bool, quick: bool, as_json: bool, **given: Any
) -> None:
    """Check every file that the current version needs.

    The status is 1 if one is damaged, or if a repair could not bring everything back. Features,
    the catalogue, the index and files of answers can be rebuilt; a model cannot.

    \b
    Examples:
      cmlmi verify -w workspace
      cmlmi verify -w workspace --repair
    """
    from cmlmi_spark.upkeep.verification import verify

    before = after = verify(workspace, thorough=not quick)
    lost: list[str] = []
    if repair and before.damage:
        before, lost = _repair(workspace, before, not quick, given)
        after = verify(workspace, thorough=not quick)
    damaged = [
        {"path": it.name, "kind": it.role, "cause": it.cause, "remedy": _remedy(it, repair)}
        for it in after.damage
    ]
    repaired = [it.name for it in before.damage if after.is_sound(it.name)]
    repaired = [name for name in repaired if not any(name in text for text in lost)]
    if as_json:
        facts = {"version": after.version.number, "files": after.n_files, "damaged": damaged}
        print_json({**facts, "repaired": repaired, "lost": lost})
    else:
        for name in repaired:
            print(f"Rebuilt {name}")
        for line in (
            *lost,
            *("{path} is damaged ({cause}): {remedy}.".format(**it) for it in damaged),
        ):
            print(line)
        state = f"{len(damaged):,} damaged" if damaged else "none is damaged"
        print(f"Version {after.version.number}: {after.n_files:,} files checked, {state}.")
    click.get_current_context().exit(1 if damaged or lost else 0)


def _repair(
    workspace: "options.Workspace", found: "Findings", thorough: bool, given: dict[str, Any]
) -> tuple["Findings", list[str]]:
    """The damage that was worked on, and what is lost."""
    from cmlmi_spark.upkeep.log_recovery import repair_log
    from cmlmi_spark.upkeep.needed_files import Role
    from cmlmi_spark.upkeep.verification import REPAIR, verify
    from cmlmi_spark.workspace.restoring import drop_damaged_commits

    lost, first = [], found
    if found.of(Role.COMMIT):
        lost = drop_damaged_commits(workspace)
        found = verify(workspace, thorough)
    if damaged := found.of(Role.VERDICTS):
        lost += repair_log(workspace, [it.name for it in damaged])
        found = verify(workspace, thorough)
    if any(damage.remedy == REPAIR for damage in found.damage):
        from cmlmi_spark.cli.running import job
        from cmlmi_spark.jobs.repair import repair

        with job(workspace, given) as (runner, settings):
            lost += repair(runner, workspace, found, settings)
    found.damage[:0] = (it for it in first.of(Role.VERDICTS) if it not in found.damage)
    return found, lost


def _remedy(damage: "Damage", after_repair: bool) -> str:
    from cmlmi_spark.upkeep.needed_files import Role
    from cmlmi_spark.upkeep.verification import REPAIR

    if not after_repair or damage.remedy != REPAIR:
        return damage.remedy
    return NO_IMAGES_TO_REPAIR_WITH if damage.role == Role.FEATURES else NO_MODEL_TO_REPAIR_WITH
