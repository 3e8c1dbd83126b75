"""Usage: official_client.py PROFILE READS. Compares each read in the JSON file READS with its expected rows."""

import datetime
import json
import sys
from collections import Counter
from pathlib import Path

import delta_sharing
import numpy as np
import pandas as pd
import pyarrow.parquet as pq


def plain(value):
    """One form for a value, whichever of its many types pandas chose."""
    if isinstance(value, dict):
        return tuple((key, plain(item)) for key, item in value.items())
    if isinstance(value, (list, tuple, np.ndarray)):
        return tuple(plain(item) for item in value)
    if pd.isna(value):
        return None
    if isinstance(value, datetime.datetime):
        return value.replace(tzinfo=None).isoformat()
    return value.item() if isinstance(value, np.generic) else value


def rows(frame):
    return Counter(plain(row) for row in frame.itertuples(index=False))


def compare(profile, read):
    url = f"{profile}#{read['table']}"
    delta = read["format"] == "delta"
    if read["versions"]:
        frame = delta_sharing.load_table_changes_as_pandas(url, *read["versions"], use_delta_format=delta)
        frame = frame.drop(columns="_commit_timestamp")
    else:
        frame = delta_sharing.load_as_pandas(url, use_delta_format=delta)
    expected = pq.read_table(read["expected"]).to_pandas()
    assert list(frame.columns) == list(expected.columns), list(frame.columns)
    got, wanted = rows(frame), rows(expected)
    assert got == wanted, f"extra {list(got - wanted)[:1]}, missing {list(wanted - got)[:1]}"


def main():
    profile, plan = sys.argv[1:]
    reads = json.loads(Path(plan).read_text())
    listed = delta_sharing.SharingClient(profile).list_all_tables()
    assert {f"{t.share}.{t.schema}.{t.name}" for t in listed} >= {read["table"] for read in reads}
    failures = []
    for read in reads:
        try:
            compare(profile, read)
            print("same")
        except Exception as error:  # noqa: BLE001 (one run should show every table that differs)
            failures.append(f"{read['label']}: {error!r:.900}")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
