"""The samples that `check` has printed, and the answers to them.

An answer says nothing of how its question was chosen, so each draw is kept beside the log.
"""

import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.numerics.arrow_columns import true_at
from cmlmi_spark.storage import Folder
from cmlmi_spark.verdicts.log import IDENTIFIED, YES, says
from cmlmi_spark.verdicts.standing import Verdicts
from cmlmi_spark.workspace.tables import joined, no_rows, read_table, tables_in, write_table
from cmlmi_spark.workspace.versions import unique_name

PLACE = "verdicts/draws"
DRAWS = pa.schema(
    [
        *((name, pa.string()) for name in ("image", "content", "word")),
        *((name, pa.float64()) for name in ("probability", "chance", "precision")),
        *((name, pa.string()) for name in ("model", "joint")),
        ("stamp", pa.int64()),
    ]
)
"""In the order that they were asked. `precision` is the one that was wanted."""
HELD_OUT = pa.schema([*IDENTIFIED, *map(DRAWS.field, ("probability", "precision", "joint"))])

# Past these, answers that are all alike were picked out from the rest.
MOST_SKIPPED, MOST_OTHERS_EXPECTED = 5, 4


def store_draw(workspace: Folder, tags: pa.Table, **facts: object) -> None:
    """`facts` fill the columns that `tags` lacks."""
    facts["stamp"] = time.time_ns()
    rows = pa.Table.from_pylist([row | facts for row in tags.to_pylist()], DRAWS)
    write_table(workspace, f"{PLACE}/{unique_name()}.parquet", rows)


def draw_files(workspace: Folder) -> list[str]:
    return tables_in(workspace, PLACE)


def read_draws(workspace: Folder) -> pa.Table:
    draws = (read_table(workspace, it) for it in draw_files(workspace))
    return joined(DRAWS, draws).sort_by("stamp")


def held_out(verdicts: Verdicts) -> pa.Table:
    """The answers to the draws on the joint model that was checked last. Nothing learns from them.

    They are the log's entries, with the `probability`, `precision` and `joint` of their draw.
    """
    drawn = read_draws(verdicts.workspace.folder)
    if not len(drawn):
        return no_rows(HELD_OUT)
    # An example and a label row's tags are volunteered, and so are no sample.
    is_sampled = "channel = 'answer' AND source <> 'teach' AND complete IS NOT TRUE"
    answers = verdicts.standing_of(drawn, is_sampled)
    for name in ("probability", "precision", "joint"):
        answers = answers.append_column(name, drawn[name])
    is_counted = true_at(answers["answer"].is_valid())
    stamps = drawn["stamp"].to_numpy()
    for stamp in np.unique(stamps):
        is_counted[stamps == stamp] &= _is_fair(answers.filter(stamps == stamp))
    answers = answers.filter(is_counted)
    if len(answers):
        joints = answers["joint"].fill_null("")
        answers = answers.filter(pc.equal(joints, joints[-1]))
    numbered = answers.append_column("number", pa.array(np.arange(len(answers))))
    latest = numbered.group_by(["photograph", "term"]).aggregate([("number", "max")])
    return answers.take(latest["number_max"].sort()).select(HELD_OUT.names)


def _is_fair(draw: pa.Table) -> bool:
    """False if only the right tags were marked, or only the wrong ones, and the rest skipped."""
    places = np.flatnonzero(true_at(draw["answer"].is_valid()))
    is_right, expected = says(draw, YES)[places], draw["probability"].to_numpy()[places]
    if not len(places) or is_right.any() != is_right.all():
        return True
    n_skipped = places[-1] + 1 - len(places)
    return n_skipped <= MOST_SKIPPED or np.abs(is_right - expected).sum() <= MOST_OTHERS_EXPECTED
