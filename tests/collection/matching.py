import pyarrow as pa

from cmlmi_spark.labels.matching import match_files
from cmlmi_spark.workspace.sql import Database


def match_labels(labels, images, root):
    with Database() as db:
        return match_files(db, labels, db.arrow(pa.table({"image": images})), root)[0]
