"""Writes the benchmark's Delta tables with pyarrow: tables.py FOLDER SCALE

Two folders of tables come out, `early` and `late`. They differ only in `orders`, which has just its first load in
`early`. `facts.json` has what a right copy of each holds.
"""

import json
import sys
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

RANDOM = np.random.default_rng(2026)
EPOCH_MS = 1_767_225_600_000
INSTANT = pa.timestamp("us", "UTC")
DELTA_TYPES = {
    pa.int64(): "long",
    pa.int32(): "integer",
    pa.string(): "string",
    pa.float64(): "double",
    pa.decimal128(12, 2): "decimal(12,2)",
    INSTANT: "timestamp",
}
POINTS = ["ACTIVE_POWER", "REACTIVE_POWER", "VOLTAGE", "CURRENT", "TEMPERATURE"]
UNITS = ["kW", "kvar", "V", "A", "degC"]
Action = dict[str, Any]


class Table:
    def __init__(self, root: Path, schema: pa.Schema) -> None:
        self.root, self.version = root, -1
        (root / "_delta_log").mkdir(parents=True)
        fields = [{"name": f.name, "type": DELTA_TYPES[f.type], "nullable": True, "metadata": {}} for f in schema]
        metadata = {
            "id": str(uuid.uuid4()),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": fields}),
            "partitionColumns": [],
            "configuration": {"delta.enableChangeDataFeed": "true"},
        }
        self.commit([{"protocol": {"minReaderVersion": 1, "minWriterVersion": 4}}, {"metaData": metadata}])

    def write(self, rows: pa.Table) -> Action:
        path = f"{uuid.uuid4()}.parquet"
        pq.write_table(rows, self.root / path, compression="snappy", store_schema=False)
        ids = pc.min_max(rows["id"]).as_py()
        stats = {"numRecords": len(rows), "minValues": {"id": ids["min"]}, "maxValues": {"id": ids["max"]}}
        size = (self.root / path).stat().st_size
        return {"path": path, "size": size, "partitionValues": {}, "modificationTime": 0, "dataChange": True} | {
            "stats": json.dumps(stats)
        }

    def commit(self, actions: list[Action]) -> None:
        self.version += 1
        lines = "".join(json.dumps(action) + "\n" for action in actions)
        (self.root / "_delta_log" / f"{self.version:020}.json").write_text(lines)


def pick(names: list[str], count: int) -> pa.Array:
    return pa.array(names).take(RANDOM.integers(len(names), size=count))


def readings(first: int, count: int) -> pa.Table:
    ids, points = np.arange(first, first + count), RANDOM.integers(len(POINTS), size=count)
    millis = EPOCH_MS + ids * 10 + RANDOM.integers(10, size=count)
    return pa.table(
        {
            "id": ids,
            "tsConnector": millis,
            "siteName": pick([f"site-{n:02}" for n in range(40)], count),
            "device": pick([f"device-{n:05}" for n in range(5000)], count),
            "dataPoint": pa.array(POINTS).take(points),
            "unit": pa.array(UNITS).take(points),
            "value": pa.array(RANDOM.uniform(0, 2000, count).round(2), mask=RANDOM.random(count) < 0.01),
            "quality": RANDOM.integers(4, size=count, dtype=np.int32),
            "observedAt": pa.array(millis * 1000, INSTANT),
        }
    )


def orders(ids: Any, version: int) -> pa.Table:
    count = len(ids)
    cents = pa.array(RANDOM.integers(10_000_000, size=count)).cast(pa.decimal128(19, 0))
    return pa.table(
        {
            "id": ids,
            "customer": RANDOM.integers(100_000, size=count),
            "status": pick(["draft", "placed", "paid", "shipped", "returned"], count),
            "amount": cents.cast(pa.decimal128(12, 0)).view(pa.decimal128(12, 2)),
            "note": [f"note {number:017x}" for number in RANDOM.integers(2**60, size=count)],
            "updated_at": pa.array(np.full(count, (EPOCH_MS + version * 1000) * 1000), INSTANT),
        }
    )


def facts(rows: pa.Table) -> list[int]:
    return [len(rows), pc.sum(rows["id"]).as_py() or 0]


def write_readings(root: Path, files: int, rows_per_file: int) -> dict[str, list[int]]:
    table, adds, totals = Table(root, readings(0, 1).schema), [], np.zeros((2, 2), dtype=np.int64)
    for number in range(files):
        rows = readings(number * rows_per_file, rows_per_file)
        adds.append({"add": table.write(rows)})
        totals += [facts(rows), facts(rows.filter((pc.field("dataPoint") == POINTS[0]) & (pc.field("value") > 400)))]
    table.commit(adds)
    return {root.name: totals[0].tolist(), f"{root.name} filtered": totals[1].tolist()}


def write_orders(root: Path, files: int, commits: int) -> dict[str, list[int]]:
    """Each commit rewrites one file: it updates 1,500 rows, inserts 500 and deletes 500."""
    parts = [orders(np.arange(n * 20_000, (n + 1) * 20_000), 1) for n in range(files)]
    table, next_id, changed = Table(root, parts[0].schema), files * 20_000, np.zeros(2, dtype=np.int64)
    adds = [table.write(part) for part in parts]
    table.commit([{"add": add} for add in adds])
    for version in range(2, commits + 2):
        n = version % files
        shuffled = parts[n].take(RANDOM.permutation(len(parts[n])))
        before, deleted, kept = shuffled[:1500], shuffled[1500:2000], shuffled[2000:]
        after, inserted = orders(before["id"], version), orders(np.arange(next_id, next_id + 500), version)
        images = {"update_preimage": before, "update_postimage": after, "insert": inserted, "delete": deleted}
        feed = pa.concat_tables(
            rows.append_column("_change_type", pa.repeat(kind, len(rows))) for kind, rows in images.items()
        )
        parts[n], next_id = pa.concat_tables([kept, after, inserted]).sort_by("id"), next_id + 500
        removed, adds[n] = adds[n], table.write(parts[n])
        table.commit([{"remove": removed}, {"add": adds[n]}, {"cdc": table.write(feed) | {"dataChange": False}}])
        changed += facts(feed)
    return {"orders": facts(pa.concat_tables(parts)), "orders changes": changed.tolist()}


def link_first_load(late: Path, early: Path) -> None:
    (early / "_delta_log").mkdir(parents=True)
    for file in [*late.glob("*.parquet"), *sorted(late.glob("_delta_log/*"))[:2]]:
        (early / file.relative_to(late)).hardlink_to(file)


def main(folder: Path, scale: int) -> None:
    known = write_readings(folder / "late/readings", 20 * scale, 250_000)
    known |= write_readings(folder / "late/small", 2000 * scale, 100)
    known |= write_orders(folder / "late/orders", 50 * scale, 200 * scale)
    link_first_load(folder / "late/orders", folder / "early/orders")
    (folder / "facts.json").write_text(json.dumps(known))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
