"""The SQL view of an index's current rows."""

import re
from collections.abc import Iterable

from cmlmi_spark.errors import InputError
from cmlmi_spark.features.regions import BOXES
from cmlmi_spark.index.reader import Index

VIEW = """\
CREATE OR REPLACE TEMPORARY VIEW {name} AS
WITH files AS (SELECT * FROM {files}),
postings AS (SELECT * FROM {postings}),
boxes AS (SELECT * FROM (VALUES
{boxes}
) AS b(region, x0, y0, x1, y1))
SELECT f.image, f.id, f.content, p.word, 'model' AS source, p.probability,
       CAST(x0 AS FLOAT) AS box_left, CAST(y0 AS FLOAT) AS box_top,
       CAST(x1 AS FLOAT) AS box_right, CAST(y1 AS FLOAT) AS box_bottom
FROM postings p
JOIN files f ON f.segment = p.segment AND f.row = p.row
LEFT JOIN boxes ON boxes.region = p.region
WHERE NOT array_contains(f.rejected, p.word)
UNION ALL
SELECT image, id, content, {unnest}(tags), 'person', NULL, NULL, NULL, NULL, NULL
FROM files;"""

NO_POSTINGS = (
    "(VALUES ('', '', 0, CAST(0 AS FLOAT), 0)) AS p(word, segment, row, probability, region)"
)
BOXES_PER_LINE = 3


def view_sql(index: Index, dialect: str, name: str) -> str:
    """One statement for `spark` or `duckdb`. It names the files of this version alone."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise InputError(f"{name!r} cannot name a view: use letters, digits and underscores.")
    location, manifest = index.workspace.folder.location, index.manifest
    table = _spark_table if dialect == "spark" else _duckdb_table
    postings = [segment.postings for segment in manifest.segments]
    boxes = [str((region, *box)) for region, box in enumerate(BOXES)]
    lines = (boxes[start:][:BOXES_PER_LINE] for start in range(0, len(boxes), BOXES_PER_LINE))
    return VIEW.format(
        name=f"`{name}`" if dialect == "spark" else f'"{name}"',
        files=table(location, [manifest.files]),
        postings=table(location, postings) if postings else NO_POSTINGS,
        boxes=",\n".join("  " + ", ".join(line) for line in lines),
        unnest="explode" if dialect == "spark" else "unnest",
    )


def _spark_table(location: str, names: Iterable[str]) -> str:
    """Spark takes one path, so the files become the choices of a Hadoop pattern."""
    literal = re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", re.sub("^s3://", "s3a://", location))
    scheme = "" if "://" in location else "file://"
    return f"parquet.`{scheme}{literal.replace('`', '``')}/{{{','.join(names)}}}`"


def _duckdb_table(location: str, names: Iterable[str]) -> str:
    literal = re.sub(r"[*?\[]", r"[\g<0>]", location).replace("'", "''")
    paths = ",\n".join(f"  '{literal}/{name}'" for name in names)
    return f"read_parquet([\n{paths}\n], hive_partitioning = false)"
