"""The label rows that a model was trained on, each with its image's `content`."""

import pyarrow as pa

from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.tables import write_table
from cmlmi_spark.workspace.versions import unique_name


def write_labels(folder: Folder, table: pa.Table) -> str:
    """Returns the name for `Version.labels`."""
    return write_table(folder, f"labels/{unique_name()}.parquet", table)
