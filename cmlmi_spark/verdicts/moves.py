"""Finds which new files hold the photographs of files that have gone, and records the moves.

Files that nobody has judged are followed too, since an answer may be on its way. A photograph
without a file is *loose*, and a file that no verdict names is *free*. They are paired in four
rounds: the same bytes, the same picture, an edit in place, and a copy that outlived the original.
"""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from cmlmi_spark.progress import log
from cmlmi_spark.storage import Folder
from cmlmi_spark.verdicts.journal import Journal, new_batch
from cmlmi_spark.verdicts.log import MOVES
from cmlmi_spark.verdicts.photographs import Photographs
from cmlmi_spark.workspace.catalogue import FILE, Catalogue, Difference
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import as_arrow, no_rows

if TYPE_CHECKING:
    from cmlmi_spark.settings.sections import FeatureSettings

# Those of a lower `kind` choose first.
JUDGED, DELETED_EARLIER, UNJUDGED = range(3)
PAIRS = pa.schema(map(MOVES.field, MOVES.names[:4]))


def follow_files(
    db: Database,
    moves: Journal,
    judged: str,
    changes: Difference,
    after: Catalogue,
    features: "FeatureSettings",
) -> None:
    """Record the moves that led to a catalogue. `judged` has the files with verdicts."""
    stamp = max((it.stamp for it in moves.parts()), default=0) + 1
    files = after.images(db), changes.came, changes.gone, judged
    pairing = Pairing(db, after.folder, features, Photographs(moves.read()), *files)
    for pairs in db.batches(f"FROM {pairing.run()}"):
        facts = (pa.repeat(it, len(pairs)) for it in (stamp, new_batch()))
        moves.append(pa.table([*pairs.columns, *facts], schema=MOVES))


class Pairing:
    """`loose` has `image`, `content` and `kind`, and `free` has `image`, `content` and `is_new`."""

    def __init__(
        self,
        db: Database,
        folder: Folder,
        features: "FeatureSettings",
        photographs: Photographs,
        *files: str,
    ) -> None:
        """`files` are those that there now are, that came, that went, and that have verdicts."""
        self.db, self.folder, self.features = db, folder, features
        self.pairs = db.keep(f"FROM {db.arrow(no_rows(PAIRS))}")
        ages = as_arrow(np.arange(len(photographs.links)))
        links = db.arrow(photographs.links.append_column("age", ages))

        def identified(files: str) -> str:
            distinct = f"(SELECT DISTINCT image, content FROM {files})"
            return db.keep(f"FROM {photographs.beside(db, distinct)}")

        came, gone, judged = map(identified, files[1:])
        # The other files can be neither a photograph's own, nor a copy of a loose one.
        named = came, gone, judged, links
        contents = " UNION ALL ".join(f"SELECT content FROM {it}" for it in named)
        present = identified(f"(FROM {files[0]} SEMI JOIN ({contents}) USING (content))")
        self.loose = db.keep(f"""
            SELECT image, content,
                   if(photograph IN (SELECT photograph FROM {judged}), {JUDGED}, {UNJUDGED}) AS kind
            FROM {gone} ANTI JOIN {came} USING (photograph)
            UNION ALL
            SELECT coalesce(link.image, own.image), coalesce(link.content, own.content),
                   {DELETED_EARLIER}
            FROM {judged} own
            ANTI JOIN {present} USING (photograph) ANTI JOIN {gone} USING (photograph)
            LEFT JOIN {links} link USING (photograph)
            QUALIFY row_number() OVER (PARTITION BY photograph ORDER BY age) = 1
        """)
        self.free = db.keep(f"""
            SELECT image, content, image IN (SELECT image FROM {came}) AS is_new
            FROM {present} ANTI JOIN {judged} USING (photograph)
            WHERE is_new OR content IN (SELECT content FROM {self.loose})
        """)

    def run(self) -> str:
        """The relation of PAIRS."""
        db, new, replaced = self.db, f"(FROM {self.free} WHERE is_new)", []
        self._pair_same_bytes(new)
        if db.count(self.loose) and db.count(new):
            self._pair_resaved(new)
            replaced = self._pair_edited(new)
        self._pair_same_bytes(self.free)
        if replaced:
            log.warning(
                "%d labelled files, such as %r, now hold another photograph, which gets none of "
                "their tags. If they were only edited, 'cmlmi correct' tags them again.",
                *(len(replaced), min(replaced)),
            )
        n_waiting = db.count(f"{self.loose} WHERE kind = {JUDGED}") - len(replaced)
        if n_waiting > 0 and db.count(new):
            log.warning(
                "%d labelled files are gone, and no new file shows the same picture. Their "
                "verdicts wait for it: if they were both renamed and edited, 'cmlmi correct' tags "
                "them again.",
                n_waiting,
            )
        return self.pairs

    def _pair_same_bytes(self, free: str) -> None:
        """Copies take turns, in an order that does not depend on how they arrived."""
        turn = "SELECT *, row_number() OVER (PARTITION BY content ORDER BY {}) AS turn FROM {}"
        self._add(f"""(
            SELECT old.image, content, new.image AS to_image, content AS to_content
            FROM ({turn.format("image", f"{free} SEMI JOIN {self.loose} USING (content)")}) new
            JOIN ({turn.format("kind, image", self.loose)}) old USING (content, turn))""")

    def _pair_resaved(self, new: str) -> None:
        """Photo tools write their metadata into a file as they rename it."""
        # Reading verdicts does without the extractors, which are slow to import.
        from cmlmi_spark.verdicts.edit_detection import find_again

        if self.db.count(f"{self.loose} WHERE kind != {UNJUDGED}"):
            old = self.db.table(f"FROM {self.loose} ORDER BY kind, image, content").select(FILE)
            files = self.db.table(f"FROM {new} ORDER BY image").select(FILE)
            found = find_again(self.folder, self.features, old, files)
            columns = [*old.filter(found >= 0).columns, *files.take(found[found >= 0]).columns]
            self._add(self.db.arrow(pa.table(columns, PAIRS)))

    def _pair_edited(self, new: str) -> list[str]:
        """Returns the labelled files that now hold another photograph."""
        from cmlmi_spark.verdicts.edit_detection import Likeness, compare_photographs

        namesakes = self.db.table(f"""
            SELECT image, old.content, image AS to_image, new.content AS to_content, kind
            FROM {self.loose} old JOIN {new} new USING (image)
        """)
        if not len(namesakes):
            return []
        contents = namesakes["content"], namesakes["to_content"]
        likeness = compare_photographs(self.folder, self.features, *contents)
        judged = self.db.arrow(namesakes.append_column("likeness", as_arrow(likeness)))
        # Cameras reuse names, so one that comes back has to show the same photograph.
        least = f"if(kind = {DELETED_EARLIER}, {Likeness.SAME}, {Likeness.UNSURE})"
        self._add(f"""(
            FROM {judged} WHERE likeness >= {least}
            QUALIFY row_number() OVER (PARTITION BY image ORDER BY kind, content) = 1)""")
        replaced = self.db.table(f"""
            SELECT image FROM {judged}
            WHERE kind = {JUDGED} AND likeness = {Likeness.OTHER}
            OR kind = {DELETED_EARLIER} AND likeness = {Likeness.UNSURE}
        """)
        return replaced["image"].to_pylist()

    def _add(self, pairs: str) -> None:
        db = self.db
        db.rows(f"INSERT INTO {self.pairs} SELECT {', '.join(PAIRS.names)} FROM {pairs}")
        db.rows(f"DELETE FROM {self.free} WHERE image IN (SELECT to_image FROM {self.pairs})")
        db.rows(f"""
            DELETE FROM {self.loose} own USING {self.pairs} pair
            WHERE own.image = pair.image AND own.content = pair.content
        """)
