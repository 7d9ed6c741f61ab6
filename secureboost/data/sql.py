"""A table or view of a SQL database, loaded whole."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from secureboost.data.arrow import from_values
from secureboost.data.cells import shown
from secureboost.data.names import resolve
from secureboost.data.source import Batch, check_size, memory_source
from secureboost.data.table import Table
from secureboost.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection

_CELLS_A_BATCH = 1 << 19


def sql_table(url: str, table: str, id_columns: Sequence[str]) -> Table:
    """`url` is SQLAlchemy's; `table` may be `schema.table`."""
    try:
        import sqlalchemy
    except ImportError as error:
        raise InputError(
            "SQLAlchemy is not installed. In SecureBoost's clone, run `pip install '.[sql]'`."
        ) from error

    address = _address(url)
    name = f"table {shown(table)} of {address.get_backend_name()} database {shown(address.database or '')}"
    # Causes are left off the errors, since a traceback could show the password.
    try:
        engine = sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool)
        with engine.connect() as connection:
            header, batches = _load(connection, table, id_columns, name)
    except sqlalchemy.exc.NoSuchTableError:
        raise InputError(f"There is no {name}. Check its name, and write schema.table if need be.") from None
    except (ImportError, sqlalchemy.exc.SQLAlchemyError) as error:
        reason = str(getattr(error, "orig", error)).partition("\n")[0]
        for secret in filter(None, [address.password, *address.normalized_query.get("password", ())]):
            reason = reason.replace(secret, "***")
        raise InputError(f"Cannot read {name}: {reason}. Check the URL, the driver and the rights.") from None
    source = memory_source(name, header, batches, lambda row: f"{name}, row {row + 1} in order of id", ".")
    return Table(source, id_columns)


def _address(url: str) -> "URL":
    import sqlalchemy

    advice = "Write it like postgresql://user:password@host/database, with %40 for an @ in the password."
    try:
        address = sqlalchemy.make_url(url)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise InputError(f"The database URL is malformed. {advice}") from None
    # The rest of such a password would be taken for the host, and shown.
    if "@" in f"{address.host}{address.database}" and address.password:
        raise InputError(f"The database URL is ambiguous. {advice}")
    if address.drivername in ("postgres", "postgresql"):
        return address.set(drivername="postgresql+psycopg")
    # SQLite would create the file.
    is_file = address.get_backend_name() == "sqlite" and not address.query
    if is_file and not Path(address.database or "").is_file():
        raise InputError(f"There is no SQLite file {address.database!r}. Check the path.")
    return address


def _load(
    connection: "Connection", table: str, id_columns: Sequence[str], name: str
) -> tuple[list[str], list[Batch]]:
    import sqlalchemy

    schema, _, bare = table.rpartition(".")
    header = [column["name"] for column in sqlalchemy.inspect(connection).get_columns(bare, schema or None)]
    check_size(name, columns=len(header))
    # Columns without types give the driver's own values: reflected types would round SQLite's decimals.
    relation = sqlalchemy.table(bare, *map(sqlalchemy.column, header), schema=schema or None)
    # A fixed order keeps the fingerprint the same while the content is.
    query = sqlalchemy.select(relation).order_by(
        *(relation.c[resolve(key, header, name)] for key in id_columns)
    )
    result = connection.execution_options(yield_per=_CELLS_A_BATCH // len(header)).execute(query)
    batches, count = [], 0
    for rows in result.partitions():
        count += len(rows)
        check_size(name, rows=count)
        batches.append([from_values(column) for column in zip(*rows, strict=True)])
    return header, batches
