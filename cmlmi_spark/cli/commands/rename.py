"""`cmlmi rename`"""

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.output import print_json
from cmlmi_spark.progress import log


@click.command()
@click.argument("old")
@click.argument("new", required=False)
@options.workspace
@click.option("--merge", is_flag=True, help="NEW is a word already, and OLD becomes the same one.")
@click.option("--undo", is_flag=True, help="Undo the latest rename or merge of the word OLD.")
@options.who
@options.as_json
def command(
    old: str,
    new: str | None,
    workspace: "options.Workspace",
    merge: bool,
    undo: bool,
    who: str | None,
    as_json: bool,
) -> None:
    """Give a word another name, or merge it into another word.

    It holds at once, and nothing is trained. The old name goes on finding the word, in searches
    and in label files.

    \b
    Examples:
      cmlmi rename aeroplane airplane -w workspace
      cmlmi rename automobile car -w workspace --merge
      cmlmi rename car -w workspace --undo
    """
    from cmlmi_spark.jobs.renaming import rename_word, undo_rename

    if undo != (new is None) or (undo and merge):
        raise click.UsageError("Give OLD and NEW, or one word and --undo.")
    if new is None:
        renaming = undo_rename(workspace, old, who)
    else:
        renaming = rename_word(workspace, old, new, merge, who)
    if as_json:
        print_json(renaming._asdict())
        return
    told = "%r is now %r"
    if renaming.merged and undo:
        told = "%r and %r are two words again. 'cmlmi train --changed' learns them apart."
    elif renaming.merged:
        told = "%r is merged into %r. 'cmlmi train --changed' learns them as one."
    log.info(f"Version %d: {told}", *renaming[:3])
