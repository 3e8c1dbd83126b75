"""Writes a Delta table with pyarrow, so that the benchmark's input owes nothing to deltatap."""

import json
import struct
import uuid
import zlib
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

Action = dict[str, Any]
INSTANT = pa.timestamp("us", "UTC")
NAMES = {pa.int64(): "long", pa.int32(): "integer", pa.string(): "string", pa.float64(): "double", INSTANT: "timestamp"}
VECTOR_MAGIC, BITMAP_COOKIE = 1681511377, 12346


def delta_type(kind: pa.DataType) -> Any:
    if pa.types.is_struct(kind):
        fields = [{"name": f.name, "type": delta_type(f.type), "nullable": True, "metadata": {}} for f in kind]
        return {"type": "struct", "fields": fields}
    if pa.types.is_list(kind):
        return {"type": "array", "elementType": delta_type(kind.value_type), "containsNull": True}
    return f"decimal({kind.precision},{kind.scale})" if pa.types.is_decimal(kind) else NAMES[kind]


class Table:
    def __init__(self, root: Path, schema: pa.Schema, masked: bool = False, feed: bool = True) -> None:
        self.root, self.version = root, -1
        (root / "_delta_log").mkdir(parents=True)
        protocol: Action = {"minReaderVersion": 1, "minWriterVersion": 4}
        if masked:
            protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
            protocol |= {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors", "changeDataFeed"]}
        metadata = {
            "id": str(uuid.uuid4()),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps(delta_type(pa.struct(schema))),
            "partitionColumns": [],
            "configuration": {
                "delta.enableChangeDataFeed": str(feed).lower(),
                "delta.enableDeletionVectors": str(masked).lower(),
            },
        }
        self.commit([{"protocol": protocol}, {"metaData": metadata}])

    def write(self, *groups: pa.Table) -> Action:
        """One file, with a row group for each of `groups`."""
        file = self.root / f"{uuid.uuid4()}.parquet"
        with pq.ParquetWriter(file, groups[0].schema, compression="snappy", store_schema=False) as writer:
            for group in groups:
                writer.write_table(group)
        ids = pa.chunked_array(chunk for group in groups for chunk in group["id"].chunks)
        least, most = pc.min_max(ids).as_py().values()
        stats = json.dumps({"numRecords": len(ids), "minValues": {"id": least}, "maxValues": {"id": most}})
        add = {"path": file.name, "size": file.stat().st_size, "partitionValues": {}, "stats": stats}
        return add | {"modificationTime": 0, "dataChange": True}

    def mask(self, add: Action, positions: list[int]) -> Action:
        """Gives a file a deletion vector. It takes ascending positions below 65,536, and at most 4,096."""
        count = len(positions)
        vector = struct.pack(f"<IQIIIHHI{count}H", VECTOR_MAGIC, 1, 0, BITMAP_COOKIE, 1, 0, count - 1, 16, *positions)
        file = self.root / f"{uuid.uuid4()}.bin"
        file.write_bytes(struct.pack(f">BI{len(vector)}sI", 1, len(vector), vector, zlib.crc32(vector)))
        place = {"storageType": "p", "pathOrInlineDv": file.resolve().as_uri(), "offset": 1}
        return add | {"deletionVector": place | {"sizeInBytes": len(vector), "cardinality": count}}

    def commit(self, actions: list[Action]) -> None:
        self.version += 1
        staged = self.root / "_commit.tmp"
        staged.write_text("".join(json.dumps(action) + "\n" for action in actions))
        staged.rename(self.root / "_delta_log" / f"{self.version:020}.json")
