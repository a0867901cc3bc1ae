"""Whether the newest images differ from the earlier ones, in their looks or in their words."""

from typing import Any

import numpy as np
import pyarrow as pa
import scipy

from cmlmi_spark.index.drift_alerts import (
    FALSE_ALARMS,
    USUAL_UNLIKE,
    Drift,
    comparisons,
    has_moved,
    has_raised_alerts,
    left_of,
    places_with,
)
from cmlmi_spark.index.reader import LIKELY, Index
from cmlmi_spark.models.heads.frozen_basis import SKETCH_LENGTH, FrozenBasis
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import strings
from cmlmi_spark.workspace.versions import Version, Workspace

# A quiet night is judged together with those before it, and a busy one by a sample.
LEAST_RECENT, MOST_RECENT = 100, 500
# An image is unlike the others if its third nearest is as far as only one in twenty of theirs is.
NEIGHBOUR, MOST_COMPARED = 3, 1000
EARLIER_RUNS, RUN_LENGTH = 40, 50
MOST_KEPT = 30
"""Comparisons whose alerts stand. Every version holds their names."""


def measure_drift(
    db: Database, workspace: Workspace, version: Version, arrivals: str, before: Drift | None
) -> Drift | None:
    """`arrivals` has the `image` and `content` of the files that are new to the collection.

    The count of a trickle starts again with an alert, and with a new basis, which has seen it.
    """
    folder, model = workspace.folder, (version.index or {})["model"]
    name = folder.read_json(f"{model}/model.json").get("basis")
    if not db.count(arrivals):
        return before
    seen = strings(FrozenBasis(folder.child(name)).sample if name else ())
    unseen = db.table(f"""
        SELECT image FROM {arrivals}
        ANTI JOIN {db.arrow(pa.Table.from_arrays([seen], ["content"]))} USING (content)
        ORDER BY content, image LIMIT {MOST_RECENT}
    """)
    names = unseen["image"].to_pylist()
    return _measure(Index(workspace, version), name, names, before) if names else before


def _measure(index: Index, name: str | None, names: list[str], before: Drift | None) -> Drift:
    basis = FrozenBasis(index.workspace.folder.child(name)) if name else None
    since, earlier = name or index.manifest.model, comparisons(before)
    if before and before["since"] == since and not has_raised_alerts(before):
        names += before["recent"][: max(LEAST_RECENT - len(names), 0)]
    recent = index.file_numbers(names)
    files = np.array(list(recent.values()))

    unlike = _unlike(basis, index.sketches.take(index.entries[files])) if basis else files[:0]
    return {
        "since": since,
        "words": _moved_words(index, files, list(recent)),
        "unlike": [list(recent)[place] for place in unlike],
        "recent": list(recent),
        "earlier": [it for it in earlier if left_of(index, it).sentences][:MOST_KEPT],
    }


def _unlike(basis: FrozenBasis, sketches: np.ndarray) -> np.ndarray:
    """The places of those that are unlike the basis's sample, the strangest first."""
    known = basis.arrays["sketches"][:, : sketches.shape[1]].astype(np.float32) / SKETCH_LENGTH
    if len(known) * USUAL_UNLIKE < 1:
        return np.arange(0)

    def likeness(points: np.ndarray, neighbour: int) -> np.ndarray:
        return np.partition(points @ known.T, -neighbour, axis=1)[:, -neighbour]

    # A known image's nearest is itself.
    bar = np.quantile(likeness(known[:MOST_COMPARED], NEIGHBOUR + 1), USUAL_UNLIKE)
    found = likeness(sketches, NEIGHBOUR)
    return np.argsort(found, kind="stable")[: np.count_nonzero(found < bar)]


def _moved_words(index: Index, recent: np.ndarray, names: list[str]) -> list[dict[str, Any]]:
    """Those whose rate has changed by more than chance would, the surest first."""
    # Neighbouring files share a row group, so runs of them cost far less than single ones.
    starts = np.linspace(0, index.size, EARLIER_RUNS, endpoint=False).astype(int)
    earlier = np.setdiff1d(
        (starts[:, None] + np.arange(RUN_LENGTH)).clip(0, index.size - 1), recent
    )
    if not len(earlier):
        return []
    now, then = (index.count_tags(files, LIKELY) for files in (recent, earlier))
    share = len(recent) / (len(recent) + len(earlier))
    risen = scipy.special.bdtrc(now - 1, now + then, share)
    fallen = scipy.special.bdtr(now, now + then, share)
    chances, expected = np.minimum(risen, fallen), then * len(recent) / len(earlier)
    is_moved = has_moved(now, expected) & (chances * len(now) < FALSE_ALARMS)
    return [
        {
            "word": index.vocabulary.words[word],
            "rate": round(now[word] / len(recent), 4).item(),
            "earlier": round(then[word] / len(earlier), 4).item(),
            "on": places_with(index, word, names),
        }
        for word in sorted(np.flatnonzero(is_moved).tolist(), key=chances.__getitem__)
    ]
