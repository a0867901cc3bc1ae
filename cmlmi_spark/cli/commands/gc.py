"""`cmlmi gc`"""

import click

from cmlmi_spark.cli import options
from cmlmi_spark.progress import log


@click.command()
@options.workspace
@options.count("--keep", 5, "How many of the latest versions to keep, however old.")
@click.option(
    "--grace-hours",
    type=click.FloatRange(min=0),
    default=72,
    show_default=True,
    metavar="H",
    help="Also keep what was current, or was written, this recently.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@options.as_json
def command(
    workspace: "options.Workspace", keep: int, grace_hours: float, dry_run: bool, as_json: bool
) -> None:
    """Remove old versions, and the files that only they needed.

    The grace period protects readers of a version that has just been replaced, and the finished
    batches of a killed run. While a job runs in the workspace, nothing is removed.

    \b
    Examples:
      cmlmi gc -w workspace
      cmlmi gc -w workspace --keep 1 --grace-hours 0 --dry-run
    """
    from rich.filesize import decimal

    from cmlmi_spark.cli.output import print_json
    from cmlmi_spark.upkeep.garbage import collect_garbage

    garbage = collect_garbage(workspace, keep, grace_hours * 3600, dry_run)
    for job in garbage.running:
        log.warning("A job (%s) is running on %s: run gc when it has ended.", job.action, job.host)
    if as_json:
        print_json({"versions": garbage.versions, "paths": garbage.names, "bytes": garbage.n_bytes})
    elif garbage.names:
        count = len(garbage.versions)
        versions = f"{count} version{'s' * (count != 1)}"
        print(f"{'Would free' if dry_run else 'Freed'} {decimal(garbage.n_bytes)} ({versions}).")
    elif garbage.running:
        print("Nothing was removed.")
    else:
        print(f"Nothing to remove with --keep {keep} and --grace-hours {grace_hours:g}.")
