"""The catalogue rows of finished batches, so that a killed run's files are not read again."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa

from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.catalogue import CATALOGUE
from cmlmi_spark.workspace.sql import Database
from cmlmi_spark.workspace.tables import (
    FILES_AT_ONCE,
    in_schema,
    read_sound,
    tables_in,
    write_table,
)

PLACE = "_receipts"


@dataclass(frozen=True)
class Receipts:
    store: Folder
    """The folder of the feature stores."""
    run: str = field(default_factory=lambda: f"{time.time_ns():016x}")

    def write(self, rows: pa.Table) -> None:
        write_table(self.store, f"{PLACE}/{self.run}{secrets.token_hex(8)}.parquet", rows)

    def left_over(self, db: Database) -> str:
        """Other runs' newest row for each file. A damaged receipt has its files read again."""
        names = [name for name in tables_in(self.store, PLACE) if self.run not in name]
        if not names:
            return db.spool(CATALOGUE, [])
        receipts = enumerate(
            in_schema(table, CATALOGUE) for _, table in read_sound(self.store, names)
        )
        rows = db.spool(
            CATALOGUE.append(pa.field("receipt", pa.int64())),
            (it.append_column("receipt", pa.repeat(number, len(it))) for number, it in receipts),
        )
        return db.keep(f"""
            SELECT * EXCLUDE (receipt) FROM {rows}
            QUALIFY row_number() OVER (PARTITION BY image ORDER BY receipt DESC) = 1""")

    def discard(self) -> None:
        # A receipt that stays is still true.
        with suppress(OSError), ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            list(pool.map(self.store.delete, tables_in(self.store, PLACE)))
