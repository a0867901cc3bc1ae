"""`cmlmi verdicts`"""

import click

from cmlmi_spark.cli import options
from cmlmi_spark.cli.output import print_rows

COLUMNS = ["image", "word", "answer", "source", "who", "when", "origin"]


@click.command()
@options.workspace
@click.option("--word", "words", multiple=True, help="Only this word. Repeatable.")
@click.option("--image", "images", multiple=True, help="Only this image. Repeatable.")
@click.option(
    "--source",
    metavar="NAME",
    help="Only those from train, reindex, correct, teach, gallery, rollback or migrate.",
)
@click.option("--history", is_flag=True, help="Everything that was ever said, oldest first.")
@click.option("--withdrawn", is_flag=True, help="The answers that were taken back, and by whom.")
@options.output_format
def command(
    workspace: "options.Workspace",
    words: tuple[str, ...],
    images: tuple[str, ...],
    source: str | None,
    history: bool,
    withdrawn: bool,
    output_format: str,
) -> None:
    """List all that people have said of the images, as it stands.

    \b
    Examples:
      cmlmi verdicts -w workspace --format csv > verdicts.csv
      cmlmi verdicts -w workspace --image lake/0001.jpg --history
      cmlmi verdicts -w workspace --withdrawn --source rollback --format csv > back.csv
    """
    import pyarrow.compute as pc

    from cmlmi_spark.verdicts import history as log
    from cmlmi_spark.verdicts.standing import Verdicts

    if history and withdrawn:
        raise click.UsageError("Give --history or --withdrawn, not both.")
    verdicts = Verdicts.of(workspace, workspace.current())
    select = log.history if history else log.withdrawn if withdrawn else Verdicts.standing
    entries = select(verdicts, words or None, log.files_named(verdicts, images) if images else None)
    if source:
        entries = entries.filter(pc.equal(entries["source"], source))
    if not history:
        entries = entries.sort_by([("image", "ascending"), ("key", "ascending")])
    times = pc.strftime(entries["when"].cast("timestamp[s]", safe=False), "%Y-%m-%dT%H:%M:%SZ")
    table = entries.select(COLUMNS[:5]).append_column("when", times)
    table = table.append_column("origin", entries["file"])
    rows = (row for batch in table.to_batches(10_000) for row in batch.to_pylist())
    print_rows(output_format, COLUMNS, (list(row.values()) for row in rows))
