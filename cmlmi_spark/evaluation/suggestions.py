"""The current model's audit of its training labels, under the images' present names."""

from collections.abc import Sequence
from typing import Any

import pyarrow.compute as pc

from cmlmi_spark.workspace.catalogue import look_up, read_catalogue
from cmlmi_spark.workspace.tables import read_table
from cmlmi_spark.workspace.versions import Workspace


def read_suggestions(
    workspace: Workspace, problems: Sequence[str], limit: int
) -> list[dict[str, Any]]:
    """The first `limit` of each problem. Images that have since gone are left out."""
    version = workspace.current()
    audit = read_table(workspace.model_folder(version), "audit.parquet")
    catalogue = read_catalogue(workspace.folder, version.catalogue, ["image", "content"])
    images = look_up(catalogue, "content", audit["content"])["image"]
    audit = audit.drop_columns("content").add_column(0, "image", images).drop_null()
    return [
        {**row, "probability": float(f"{row['probability']:.6g}")}
        for problem in problems
        for row in audit.filter(pc.equal(audit["problem"], problem))[:limit].to_pylist()
    ]
