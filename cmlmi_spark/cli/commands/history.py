"""`cmlmi history`"""

from contextlib import suppress
from functools import cache
from typing import Any

import click

from cmlmi_spark.cli import options
from cmlmi_spark.errors import DamagedFileError

BAR_WIDTH = 40


@click.command()
@options.workspace
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each version.")
def command(workspace: "options.Workspace", as_json: bool) -> None:
    """List the versions, oldest first, with what each run did, and plot the models' quality.

    Quality is the first model's mAP, plus each later one's gain or loss on the same images.

    \b
    Examples:
      cmlmi history -w workspace
      cmlmi history -w workspace --json
    """
    from cmlmi_spark.cli.output import describe_version, print_json, print_table
    from cmlmi_spark.evaluation.figures import precision_figure, trend_of

    versions = workspace.history()

    @cache
    def figures(model: str | None) -> tuple[list[dict[str, Any]], dict[str, Any] | None]:
        with suppress(DamagedFileError):  # The history is how one finds a version to go back to.
            if model:
                return trend_of(workspace.folder, model), precision_figure(workspace.folder, model)
        return [], None

    if as_json:
        for version in versions:
            trend, figure = figures(version.model)
            names = ("created", "action", "model", "candidate", "summary")
            facts = {"version": version.number} | {name: getattr(version, name) for name in names}
            print_json(
                facts | {"quality": trend[-1]["quality"] if trend else None, "at_precision": figure}
            )
        return
    rows = ((it.number, it.created, it.action, describe_version(it)) for it in versions)
    print_table(["version", "created", "action", "summary"], rows)
    if len(trend := figures(versions[-1].model)[0]) > 1:
        print()
        print_table(
            ["model of", "quality", ""],
            map(_plotted, trend, [True, *(it["linked"] for it in trend[1:])]),
        )


def _plotted(point: dict[str, Any], is_linked: bool) -> tuple[str, float, str]:
    bar = "#" * round(BAR_WIDTH * point["quality"])
    return (
        point["when"],
        point["quality"],
        bar if is_linked else f"{bar} (not comparable with those above)",
    )
