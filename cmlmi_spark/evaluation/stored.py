"""A model's stored evaluation, under either protocol for choosing each image's five words.

`blind` chooses among all the model's words. `papers` first removes those that no measured image
has. An evaluation holds the first, and under the key `papers` all that differs in the second.
"""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.evaluation.measures import merged
from cmlmi_spark.migrate import descriptions
from cmlmi_spark.models.learning.examples import complete_rows, has_any
from cmlmi_spark.models.model import joint_folder
from cmlmi_spark.storage import Folder
from cmlmi_spark.words.thesaurus import Thesaurus
from cmlmi_spark.workspace.tables import read_table
from cmlmi_spark.workspace.versions import Version, Workspace


def read_evaluation(model: Folder) -> dict[str, Any]:
    """Of the jointly trained words."""
    if not (joint := joint_folder(model)):
        raise InputError(
            "Every word of this model was taught, so it has no stored evaluation: "
            "'cmlmi evaluate --labels FILE' measures it on labelled images."
        )
    return descriptions.evaluation(joint, joint.read_json("evaluation.json"))


def renamed(evaluation: dict[str, Any], thesaurus: Thesaurus) -> dict[str, Any]:
    """With its words under the names that they have now."""
    words = [it | {"word": thesaurus.word(it["word"])} for it in evaluation["per_word"]]
    return evaluation | {"per_word": words}


def under_protocol(evaluation: dict[str, Any], protocol: str | None = None) -> dict[str, Any]:
    """By default blind, if the evaluation holds that."""
    chosen = {key: value for key, value in evaluation.items() if key != "papers"}
    if protocol == "papers":
        differences = evaluation.get("papers")
        return (merged(chosen, differences) if differences else chosen) | {"protocol": protocol}
    if protocol and protocol != evaluation["protocol"]:
        raise InputError(
            "This model was measured by the papers' protocol alone: add --labels FILE to "
            "measure it again, or train it again."
        )
    return chosen


def n_choices(evaluation: dict[str, Any]) -> int:
    """Among how many words each image's five were chosen."""
    return int(evaluation["words" if evaluation["protocol"] == "papers" else "vocabulary"])


def labels_of(workspace: Workspace, version: Version, model: Folder) -> pa.Table | None:
    """The label rows that the version's model, or its candidate, was trained with, if kept."""
    if version.candidate and model.location == workspace.candidate_folder(version).location:
        name = descriptions.labels_of_candidate(version)
    else:
        name = descriptions.labels_of_model(workspace, version)
    return read_table(workspace.folder, name) if name else None


def rows_of(labels: pa.Table, split: str) -> pa.Table:
    return labels.filter(pc.equal(labels["split"], split))


def measurable(rows: pa.Table, limit: int) -> pa.Table:
    """The rows that an evaluation uses."""
    return complete_rows(rows).sort_by("content")[:limit]


def is_learned(rows: pa.Table, labels: pa.Table) -> pa.ChunkedArray:
    """Whether each row's image has the bytes of a training image in `labels`."""
    training = rows_of(labels, "train")
    training = training.filter(pc.or_(has_any(training["tags"]), has_any(training["rejected"])))
    return pc.is_in(rows["content"], training["content"])
