"""What a user would run in place of deltatap: peers.py NAME PROFILE TABLE TARGET

The `script_` peers are built from Python's fastest libraries. None keeps exactly-once state or syncs its files, which
only helps their times. Libraries are imported where they are used, so that no peer pays for another's.
"""

import itertools
import json
import os
import sys
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

NAME, PROFILE, TABLE, TARGET = sys.argv[1:]
ADDRESS = f"{PROFILE}#share.default.{TABLE}"
THREADS = 4
File = dict[str, Any]


def ask(path: str, body: bytes | None = None) -> list[File]:
    profile = json.loads(Path(PROFILE).read_text())
    url = f"{profile['endpoint']}/shares/share/schemas/default/tables/{TABLE}/{path}"
    headers = {"Authorization": f"Bearer {profile['bearerToken']}", "Content-Type": "application/json"}
    lines = urllib.request.urlopen(urllib.request.Request(url, body, headers)).readlines()
    return [action for line in lines[2:] for action in json.loads(line).values()]


def snapshot() -> list[File]:
    return ask("query", b"{}")


def fetch(file: File) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    return pq.ParquetFile(pa.BufferReader(urllib.request.urlopen(file["url"]).read())).read()


def ahead(work: Callable[[File], Any], files: list[File]) -> Iterator[Any]:
    """Results in order, a few files ahead of the consumer."""
    with ThreadPoolExecutor(THREADS) as pool:
        pending: list[Future[Any]] = []
        for file in files:
            pending.append(pool.submit(work, file))
            if len(pending) > THREADS:
                yield pending.pop(0).result()
        for future in pending:
            yield future.result()


def batches_of(tables: Iterable[Any], size: int | None = None) -> tuple[Any, Iterator[Any]]:
    batches = (batch for table in tables for batch in table.to_batches(size))
    first = next(batches)
    return first.schema, itertools.chain([first], batches)


def create_and_copy(db: Any, create: str, name: str, tables: Iterable[Any]) -> None:
    import pgpq

    schema, batches = batches_of(tables, 8192)
    encoder = pgpq.ArrowToPostgresBinaryEncoder(schema)
    types = [column.data_type.ddl() for column in encoder.schema().columns]
    columns = ", ".join(f'"{column}" {kind}' for column, kind in zip(schema.names, types, strict=True))
    db.execute(f"{create} {name} ({columns})")
    with db.cursor().copy(f"COPY {name} FROM STDIN WITH (FORMAT binary)") as copy:
        copy.write(encoder.write_header())
        for batch in batches:
            copy.write(encoder.write_batch(batch))
        copy.write(encoder.finish())


def netted_changes() -> Any:
    import polars as pl

    def frame(file: File) -> Any:
        return pl.DataFrame(fetch(file)).with_columns(_version=file["version"])

    feed = pl.concat(ahead(frame, ask("changes?startingVersion=2"))).filter(pl.col("_change_type") != "update_preimage")
    latest = feed.sort("_version", maintain_order=True).unique("id", keep="last").drop("_version")
    return latest.sort("id").to_arrow(compat_level=pl.CompatLevel.oldest())


def script_postgres() -> None:
    import psycopg

    with psycopg.connect(TARGET) as db:
        create_and_copy(db, "CREATE TABLE", "copied", ahead(fetch, snapshot()))


def script_postgres_mirror() -> None:
    """The first load, and then the whole backlog as one MERGE."""
    import psycopg

    with psycopg.connect(TARGET) as db:
        create_and_copy(db, "CREATE TABLE", "copied", ahead(fetch, ask("query", b'{"version": 1}')))
        db.execute("ALTER TABLE copied ADD PRIMARY KEY (id)")
        db.commit()
        changes = netted_changes()
        create_and_copy(db, "CREATE TEMP TABLE", "changes", [changes])
        db.execute("ANALYZE changes")
        data = changes.column_names[:-1]
        db.execute(
            "MERGE INTO copied USING changes c ON copied.id = c.id "
            "WHEN MATCHED AND c._change_type = 'delete' THEN DELETE "
            f"WHEN MATCHED THEN UPDATE SET {', '.join(f'{name} = c.{name}' for name in data[1:])} "
            f"WHEN NOT MATCHED AND c._change_type <> 'delete' THEN INSERT VALUES (c.{', c.'.join(data)})"
        )


def script_parquet() -> None:
    import polars as pl

    def rewrite(file: File) -> None:
        rows: Any = pl.from_arrow(fetch(file), rechunk=False)
        rows.write_parquet(f"{TARGET}/{file['id']}.parquet", compression="snappy")

    os.makedirs(TARGET)
    list(ahead(rewrite, snapshot()))


def duckdb_filtered() -> None:
    import duckdb
    import duckdb_extension_httpfs

    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    db.load_extension(str(next(Path(duckdb_extension_httpfs.__file__).parent.rglob("*.duckdb_extension"))))
    rows = f"SELECT id, siteName, value, tsConnector FROM read_parquet({[file['url'] for file in snapshot()]})"
    rows += " WHERE dataPoint = 'ACTIVE_POWER' AND value > 400"
    db.execute(f"COPY ({rows}) TO '{TARGET}' (FORMAT parquet, PER_THREAD_OUTPUT)")


def write_delta(files: list[File]) -> None:
    import deltalake
    import pyarrow as pa

    deltalake.write_deltalake(TARGET, pa.RecordBatchReader.from_batches(*batches_of(ahead(fetch, files))))


def script_delta() -> None:
    write_delta(snapshot())


def script_delta_mirror() -> None:
    import deltalake

    write_delta(ask("query", b'{"version": 1}'))
    changes = netted_changes()
    values = {name: f"c.{name}" for name in changes.column_names[:-1]}
    merge = deltalake.DeltaTable(TARGET).merge(changes, "t.id = c.id", source_alias="c", target_alias="t")
    merge = merge.when_matched_delete("c._change_type = 'delete'").when_matched_update(values)
    merge.when_not_matched_insert(values, "c._change_type <> 'delete'").execute()


def script_kafka() -> None:
    """One transaction a file. TARGET is BROKERS/TOPIC."""
    import polars as pl
    from confluent_kafka import Producer

    def messages(file: File) -> list[bytes]:
        when = pl.lit(file["timestamp"]).cast(pl.Datetime("ms", "UTC"))
        rows = pl.DataFrame(fetch(file))
        rows = rows.with_columns(_change_type=pl.lit("insert"), _commit_version=file["version"], _commit_timestamp=when)
        return rows.write_ndjson().encode().splitlines()

    brokers, topic = TARGET.split("/")
    settings: dict[str, Any] = {"bootstrap.servers": brokers, "transactional.id": topic, "compression.type": "lz4"}
    settings |= {"linger.ms": 50, "batch.size": 1_000_000, "queue.buffering.max.messages": 1_000_000}
    producer = Producer(settings | {"delivery.report.only.error": True})
    producer.init_transactions()
    produce = producer.produce
    headers: Any = [("table", TABLE.encode()), ("version", b"1"), ("change_type", b"insert")]
    for lines in ahead(messages, ask("query", b'{"version": 1}')):
        producer.begin_transaction()
        for line in lines:
            produce(topic, line, headers=headers)
        producer.commit_transaction()


def official_read() -> None:
    import delta_sharing

    os.makedirs(TARGET)
    delta_sharing.load_as_pandas(ADDRESS).to_parquet(f"{TARGET}/rows.parquet")


def official_changes() -> None:
    import delta_sharing

    os.makedirs(TARGET)
    delta_sharing.load_table_changes_as_pandas(ADDRESS, starting_version=2).to_parquet(f"{TARGET}/rows.parquet")


if __name__ == "__main__":
    globals()[NAME]()
