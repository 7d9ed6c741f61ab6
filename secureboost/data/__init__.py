"""Reading tables, ids and column types."""

from secureboost.data.files import read_id_list, read_table
from secureboost.data.frames import frame_table
from secureboost.data.ids import Ids, canonical_id
from secureboost.data.records import value_columns
from secureboost.data.sql import sql_table
from secureboost.data.table import Table, stack_tables
from secureboost.data.writing import write_table

__all__ = [
    "Ids",
    "Table",
    "canonical_id",
    "frame_table",
    "read_id_list",
    "read_table",
    "sql_table",
    "stack_tables",
    "value_columns",
    "write_table",
]
