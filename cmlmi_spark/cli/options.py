"""Options that several commands share, and the kinds of value that click lacks."""

import math
import shlex
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from cmlmi_spark.workspace.versions import Workspace as Workspace

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Count(click.ParamType):
    name = "count"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "all":
            return value
        if not str(value).isdecimal() or int(value) < 1:
            self.fail(f"{value!r} is neither a whole number from 1 up nor 'all'.", param, ctx)
        return int(value)


class Fraction(click.FloatRange):
    """click lets NaN through any range."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        fraction = super().convert(value, param, ctx)
        if math.isnan(fraction):
            self.fail(f"{value!r} is not a number from 0 to 1.", param, ctx)
        return fraction


def together(*options: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def workspace(function: Callable[..., Any]) -> Callable[..., Any]:
    """The command gets it as `workspace`."""

    @click.option(
        "-w",
        "--workspace",
        "location",
        required=True,
        metavar="WS",
        help="The folder or URI that holds features, models and the index.",
    )
    @wraps(function)
    def opened(location: str, **given: Any) -> Any:
        from cmlmi_spark.workspace.versions import Workspace

        return function(workspace=Workspace.at(location), **given)

    return opened


def same_workspace() -> str:
    """For a command to suggest."""
    return shlex.join(["-w", click.get_current_context().params["location"]])


def count(flag: str, default: int, help: str) -> Decorator:
    kind = click.IntRange(min=1)
    return click.option(flag, type=kind, default=default, show_default=True, metavar="N", help=help)


def precision(help: str, default: float | None = None) -> Decorator:
    kind = Fraction(0, 1, min_open=True)
    return click.option(
        "--precision", type=kind, default=default, show_default=True, metavar="P", help=help
    )


who = click.option("--who", metavar="NAME", help="Whom to record.  [default: your login]")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
output_format = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "jsonl", "csv"]),
    default="table",
    show_default=True,
    help="How to print the results.",
)
config = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False),
    metavar="FILE.toml",
    help="Settings, which other options override.",
)
label_reading = together(
    click.option("--image-column", metavar="NAME", help="The column that names the image."),
    click.option(
        "--folder-column",
        multiple=True,
        metavar="NAME",
        help="A column that holds the image's folder. Repeatable.",
    ),
    click.option(
        "--tags-column", multiple=True, metavar="NAME", help="A column that holds tags. Repeatable."
    ),
    click.option("--tag-separator", metavar="TEXT", help="What parts the tags in a cell."),
    click.option("--keep-case", is_flag=True, default=None, help="Keep Turkey apart from turkey."),
    click.option("--synonyms", metavar="FILE", help="Words to merge, one set a line."),
    click.option("--class-names", metavar="FILE", help="The names of numbered classes."),
)
exclusion = together(
    click.option(
        "--exclude",
        multiple=True,
        metavar="PATTERN",
        help="Leave out these files or folders, such as 'rejects' or '*.png'. "
        "Repeatable. A workspace remembers it.",
    ),
    click.option(
        "--include",
        multiple=True,
        metavar="PATTERN",
        help="Take back an --exclude, or make an exception to what is left out.",
    ),
)
inventory = click.option(
    "--inventory",
    metavar="TABLE",
    help="Take the files from Parquet, an inventory's manifest or table:NAME, and list no folder. "
    "A workspace remembers it; 'none' goes back to listing.",
)
preset = click.option(
    "--preset",
    metavar="classic|paper|deep|best",
    help="Which features to use. The default is the workspace's, or else deep.",
)
master = click.option(
    "--master",
    metavar="URL",
    help="Where Spark runs, such as local[4] or sc://HOST. The default is what spark-submit or "
    "SPARK_REMOTE gave, or else this machine.",
)
allow_deletions = click.option(
    "--allow-deletions",
    is_flag=True,
    help="Go on although many images have vanished from the folder.",
)


tag_choice = together(
    click.option(
        "--top",
        type=Count(),
        metavar="K|all",
        help="At most this many words an image.  [default: 5, or all with --precision]",
    ),
    click.option(
        "--min-probability",
        type=Fraction(0, 1),
        default=0.0,
        metavar="P",
        help="Only words at least this likely.",
    ),
    precision("Only tags that are right about this often; an image may get none."),
    click.option(
        "--rank",
        type=click.Choice(["likely", "distinctive"]),
        default="likely",
        show_default=True,
        help="'distinctive' favours words that are likelier here than in general.",
    ),
)


field = click.option(
    "--field",
    "fields",
    multiple=True,
    metavar="NAME",
    help="A column with one value an image. Repeatable. A workspace remembers it.",
)
records = click.option(
    "--records",
    metavar="FILE",
    help="A table with a row for each image, such as its title and id. A workspace keeps them.",
)
training_options = together(
    click.option(
        "--labels",
        metavar="FILE",
        help="A label file, or 'embedded' for the images' keywords, or 'folders'.",
    ),
    click.option(
        "--model",
        type=click.Choice(["cascade", "mixhier", "fused"]),
        help="The default is the preset's best.",
    ),
    click.option("--top-words", type=int, metavar="N", help="Learn only the N commonest words."),
    click.option(
        "--vocabulary",
        type=click.Path(exists=True, dir_okay=False),
        metavar="FILE",
        help="Words, one a line, to tag with no example. Needs --text-column or --preset best.",
    ),
    click.option("--seed", type=int, metavar="N", help="Decides the folds and the samples."),
    field,
    records,
    click.option(
        "--text-column",
        "text_columns",
        multiple=True,
        metavar="NAME",
        help="A column of the records to learn from. Repeatable. A workspace remembers them; "
        "'none' goes back to pictures alone.",
    ),
    label_reading,
    master,
    config,
    as_json,
)


def overrides(given: dict[str, Any]) -> dict[str, Any]:
    """The command line's options, nested as the settings are."""
    sections = {
        "training": ("model", "top_words", "seed", "text_columns"),
        "labels": (
            *("image_column", "folder_column", "tags_column", "fields"),
            *("tag_separator", "keep_case", "synonyms", "class_names"),
        ),
        "collection": ("exclude", "include", "inventory"),
        "spark": ("master",),
    }
    value = {name: it for name, it in given.items() if it != ()}.get
    nested = {part: {name: value(name) for name in names} for part, names in sections.items()}
    return {"preset": value("preset"), "records": {"file": value("records")}, **nested}
