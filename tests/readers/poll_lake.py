"""Reads a project's sinks again and again until standard input closes, and fails on a repeat or a partial file."""

import os
import select
import sys
from glob import glob

from lake_rows import read

CHANGE = ["_commit_version", "_change_type", "id"]
SINKS = [("glob", "files", "**/*.parquet", CHANGE), ("deltalake", "feed", "_delta_log/*.json", CHANGE)]
SINKS += [("deltalake", "mirror", "_delta_log/*.json", ["id"])]

print("ready", flush=True)
polls = 0
while not select.select([sys.stdin], [], [], 0.1)[0]:
    for engine, name, files, identity in SINKS:
        folder = os.path.join(sys.argv[1], name)
        if glob(f"{folder}/{files}", recursive=True) and len(rows := read(engine, folder)):
            assert len(rows.group_by(identity).aggregate([])) == len(rows), f"{name} has a repeated row"
            polls += 1
print(polls, flush=True)
os._exit(0)
