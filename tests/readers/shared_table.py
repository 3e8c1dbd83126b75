"""Prints what the official Delta Sharing client sees of a table of orders: shared_table.py PROFILE TABLE"""

import json
import sys

import delta_sharing


def lines(frame, *first):
    columns = frame[[*first, "id", "status", "amount"]]
    return sorted("|".join(map(str, row)) for row in columns.itertuples(index=False))


profile, table = sys.argv[1:]
tables = delta_sharing.SharingClient(profile).list_all_tables()
changes = delta_sharing.load_table_changes_as_pandas(f"{profile}#{table}", starting_version=0)
seen = {
    "tables": sorted(f"{it.share}.{it.schema}.{it.name}" for it in tables),
    "rows": lines(delta_sharing.load_as_pandas(f"{profile}#{table}")),
    "changes": lines(changes, "_commit_version", "_change_type"),
}
print(json.dumps(seen))
