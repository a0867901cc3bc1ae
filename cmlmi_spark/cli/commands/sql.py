"""`cmlmi sql`"""

import click

from cmlmi_spark.cli import options


@click.command()
@options.workspace
@click.option(
    "--dialect",
    type=click.Choice(["spark", "duckdb"], case_sensitive=False),
    default="spark",
    show_default=True,
    help="The engine that will run the statement.",
)
@click.option("--name", default="tags", show_default=True, help="What to call the view.")
def command(workspace: "options.Workspace", dialect: str, name: str) -> None:
    """Print the SQL view of the index, with a row for each tag.

    Its columns are image, id, content, word, source ('model' or 'person'), probability, box_left,
    box_top, box_right, box_bottom and boxes. It names the current files: print it again after a
    reindex.

    \b
    Examples:
      cmlmi sql -w workspace > view.sql && spark-sql -i view.sql
      cmlmi sql -w workspace --dialect duckdb > view.sql && duckdb -init view.sql
    """
    from cmlmi_spark.index.reader import Index
    from cmlmi_spark.index.sql import view_sql

    print(view_sql(Index.open(workspace), dialect, name))
