"""Appends readings to a Delta table: write_readings.py FOLDER (SITE:SECOND:VALUE)..."""

import os
import sys

import pyarrow as pa
from deltalake import write_deltalake

rows = [
    {"siteName": site, "dataPoint": "POWER", "value": float(value), "unit": "kW", "tsConnector": int(second) * 1000}
    for site, second, value in (reading.split(":") for reading in sys.argv[2:])
]
write_deltalake(sys.argv[1], pa.Table.from_pylist(rows), mode="append")
# Arrow's threads may abort an interpreter that is shutting down.
os._exit(0)
