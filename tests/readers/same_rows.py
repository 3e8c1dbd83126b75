"""Fails unless targets hold the rows of Parquet files: same_rows.py (KIND TARGET EXPECTED)...

EXPECTED is a file or a folder of them. `name.parquet` is compared with the table or folder `name` in TARGET.
"""

import os
import sys
from pathlib import Path

import pyarrow.parquet as pq


def postgres(url, name, columns):
    import psycopg
    from psycopg import sql

    query = sql.SQL("SELECT {} FROM {}").format(sql.SQL(", ").join(map(sql.Identifier, columns)), sql.Identifier(name))
    with psycopg.connect(url, options="-c timezone=UTC") as db:
        return [dict(zip(columns, row, strict=True)) for row in db.execute(query)]


def parquet(folder, name, columns):
    files = Path(folder, name).glob("**/*.parquet")
    return [row for file in files for row in pq.read_table(file).select(columns).to_pylist()]


def delta(folder, name, columns):
    from deltalake import DeltaTable

    return DeltaTable(f"{folder}/{name}").to_pyarrow_dataset().to_table().select(columns).to_pylist()


def canonical(value):
    if isinstance(value, dict):
        return sorted((name, canonical(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return [canonical(item) for item in value]
    return value.isoformat() if hasattr(value, "isoformat") else value


def lines(rows):
    return sorted(repr(canonical(row)) for row in rows)


for kind, target, expected in zip(*[iter(sys.argv[1:])] * 3, strict=True):
    for file in sorted(Path(expected).glob("*.parquet")) or [Path(expected)]:
        wanted = pq.read_table(file)
        found = globals()[kind](target, file.stem, wanted.column_names)
        assert lines(found) == lines(wanted.to_pylist()), f"{kind}:\n{lines(found)}\n{lines(wanted.to_pylist())}"
# Arrow's threads may abort an interpreter that is shutting down.
os._exit(0)
