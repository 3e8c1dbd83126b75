"""Fails unless targets hold the rows of Parquet files: same_rows.py KIND TARGET EXPECTED

EXPECTED is a file or a folder of them. `name.parquet` is compared with the table or folder `name` in TARGET.
"""

import sys
from pathlib import Path

import pyarrow.parquet as pq


def postgres(url, name, columns):
    import psycopg
    from psycopg import sql

    query = sql.SQL("SELECT {} FROM {}").format(sql.SQL(", ").join(map(sql.Identifier, columns)), sql.Identifier(name))
    with psycopg.connect(url, options="-c timezone=UTC") as db:
        return [dict(zip(columns, row, strict=True)) for row in db.execute(query)]


def canonical(value):
    if isinstance(value, dict):
        return sorted((name, canonical(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return [canonical(item) for item in value]
    return value.isoformat() if hasattr(value, "isoformat") else value


def lines(rows):
    return sorted(repr(canonical(row)) for row in rows)


kind, target, expected = sys.argv[1:]
files = sorted(Path(expected).glob("*.parquet")) or [Path(expected)]
for file in files:
    wanted = pq.read_table(file)
    found = globals()[kind](target, file.stem, wanted.column_names)
    assert lines(found) == lines(wanted.to_pylist()), f"{file}:\n{lines(found)}\n{lines(wanted.to_pylist())}"
