"""`export` and `annotate` write the model's guesses. Only people's words are labels."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.labels.cells import Cells, NoAnswersError
from cmlmi_spark.labels.columns import is_verdict_name, name_key
from cmlmi_spark.numerics.arrow_columns import pack, unpack
from cmlmi_spark.progress import log


def without_guesses(cells: Cells) -> Cells | None:
    """None for a file that is no export. A row left may be one answer, so it is not complete."""
    keys = list(map(name_key, cells.names))
    if {"word", "probability"} <= set(keys) and not {"source", "answer"} & set(keys):
        if not any(map(is_verdict_name, keys)):
            raise InputError(
                f"{cells.source} holds a model's guesses, and labels are what people said. "
                "Add a column `answer`, with their yes or no."
            )
        cells, keys = _with_column(cells, "source", "model"), [*keys, "source"]
    if "people_tags" in cells.names:
        said = [at for at, key in enumerate(keys) if key in ("peopletags", "rejected")]
        is_kept = np.logical_or.reduce([cells.filled(it) for it in said])
        for at, key in enumerate(keys):  # A field's value, unless it is the model's.
            if f"{key}source" in keys:
                guesses = cells.holding(keys.index(f"{key}source"), "(?i)^model$")
                cells = cells.with_column(at, pc.if_else(guesses, "", cells.columns[at]))
                is_kept |= cells.filled(at)
        cells = replace(cells, names=[("predicted" if it == "tags" else it) for it in cells.names])
    elif "source" in keys and cells.holding(keys.index("source"), "(?i)^(model|person)$").any():
        is_kept = cells.filled(keys.index("word")) if "word" in keys else True
        is_kept &= ~cells.holding(keys.index("source"), "(?i)^model$")
        for at, key in enumerate(keys):  # A person may have judged a guess, in a column of theirs.
            if is_verdict_name(key):
                is_kept |= cells.filled(at)
    else:
        return None
    if not is_kept.any():
        raise NoAnswersError(f"{cells.source} holds only the model's guesses, which are no labels.")
    log.info("%s: only what people said is read, and none of the model's guesses", cells.source)
    if "complete" not in keys:
        cells = _with_column(cells, "complete", "no")
    return cells.only(is_kept)


def _with_column(cells: Cells, name: str, value: str) -> Cells:
    columns = [*cells.columns, pa.repeat(value, len(cells.numbers))]
    return replace(cells, names=[*cells.names, name], columns=columns)


def as_copies(labels: pa.Table) -> pa.Table:
    """With the words under `copied` too: they repeat verdicts, and must overrule no later one."""
    rows, words = zip(unpack(labels["tags"]), unpack(labels["rejected"]), strict=True)
    return labels.append_column(
        "copied", pack(np.concatenate(rows), pa.concat_arrays(words), len(labels))
    )
