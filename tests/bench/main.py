"""Times whole processes of deltatap and its peers in turn, checks what each delivered, and prints a table."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import paths
import shares

HERE = Path(__file__).parent
Command = list[str | Path]


@dataclass
class Timing:
    seconds: float
    cpu_seconds: float
    megabytes: float


def timed(commands: list[Command]) -> Timing:
    os.sync()
    peak, cpu, began = 0, 0.0, time.perf_counter()
    for command in commands:
        _, status, usage = os.wait4(os.posix_spawn(command[0], tuple(command), os.environ), 0)
        if status != 0:
            sys.exit(f"failed: {command}")
        peak, cpu = max(peak, usage.ru_maxrss), cpu + usage.ru_utime + usage.ru_stime
    return Timing(time.perf_counter() - began, cpu, peak * 1024 / 1e6)


def targets(*arguments: str) -> Any:
    return json.loads(subprocess.check_output([sys.executable, HERE / "targets.py", *arguments]))


def ensure_tables(names: set[str], scale: int) -> Path:
    folder = Path(os.environ["DELTATAP_TEST_PYTHON"]).parents[2] / f"bench-tables-{scale}"
    for name in names:
        if not (folder / f"{name}.json").exists():
            subprocess.check_call([sys.executable, HERE / "tables.py", folder, name, str(scale)])
    return folder


def sink_at(kind: str, target: str) -> dict[str, str]:
    if kind == "postgres":
        return {"url": target, "table": "copied"}
    if kind == "kafka":
        return dict(zip(["brokers", "topic"], target.split("/"), strict=True))
    return {"path": target}


@dataclass
class Bench:
    programs: Path
    tables: Path
    work: Path

    def ours(self, path: paths.Path, target: str) -> list[Command]:
        commands: list[Command] = []
        # A new name each time, since progress in Kafka outlives the topic.
        name = f"bench-{time.time_ns()}"
        for share in path.shares:
            table = f"{self.work}/{share}.share#share.default.{path.table}"
            deltatap: Command = [self.programs / "deltatap", "--log-level", "warn"]
            if path.command:
                os.makedirs(target)
                commands.append([*deltatap, *path.command, table, "--output", f"{target}/rows.parquet"])
                continue
            sink = {"type": path.kind} | sink_at(path.kind, target) | path.sink
            pipeline = {"name": name, "source": {"type": "sharing", "table": table}, "sinks": {"copy": sink}}
            (self.work / f"{share}.yaml").write_text(json.dumps(pipeline))
            commands.append([*deltatap, "run", "--once", self.work / f"{share}.yaml"])
        return commands

    def peer(self, path: paths.Path, target: str) -> list[Command]:
        profile = self.work / f"{path.shares[-1]}.share"
        return [[sys.executable, HERE / "peers.py", path.peer, profile, path.table, target]]

    def measure(self, path: paths.Path, commands: Callable[[str], list[Command]]) -> Timing:
        target = targets("new", path.kind, f"{self.work}/out")
        timing = timed(commands(target))
        expected = json.loads((self.tables / f"{path.table}.json").read_text())[path.facts]
        if (found := targets("count", path.kind, target)) != expected:
            sys.exit(f"{path}: the target has (rows, sum of ids) {found}, not {expected}")
        return timing


def summarise(timings: list[Timing]) -> Timing:
    seconds, cpu = statistics.median(t.seconds for t in timings), statistics.median(t.cpu_seconds for t in timings)
    return Timing(seconds, cpu, max(t.megabytes for t in timings))


def report(bench: Bench, name: str, runs: int, with_peer: bool) -> str:
    path = paths.PATHS[name]
    sides = [bench.ours, bench.peer] if with_peer else [bench.ours]
    rounds = [[bench.measure(path, partial(side, path)) for side in sides] for _ in range(runs)]
    ours, *peer = (summarise(list(timings)) for timings in zip(*rounds, strict=True))
    row = f"| {name} | {ours.seconds:.2f} | {ours.cpu_seconds:.2f} | {ours.megabytes:.0f} |"
    for theirs in peer:
        ratio = theirs.seconds / ours.seconds
        verdict = "met" if ratio >= path.target_ratio else "MISSED"
        row += f" {path.peer} | {theirs.seconds:.2f} | {theirs.megabytes:.0f} | {ratio:.2f}x |"
        row += f" {path.target_ratio}x, {verdict} |"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="cargo's folder of release builds")
    parser.add_argument("names", nargs="*", metavar="PATH", help=f"main (default), shapes, {', '.join(paths.PATHS)}")
    parser.add_argument("--scale", type=int, default=1, help="multiplies every table's rows and commits")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_intermixed_args()
    names = [name for asked in options.names or ["main"] for name in paths.GROUPS.get(asked, [asked])]
    tables = ensure_tables({paths.PATHS[name].table for name in names}, options.scale)
    with tempfile.TemporaryDirectory() as work, ExitStack() as servers:
        bench = Bench(options.programs, tables, Path(work))
        for share in {share for name in names for share in paths.PATHS[name].shares}:
            shares.start(share, options.programs, tables, Path(work), servers)
        columns = ["Path", "Seconds", "CPU", "MB"] + (
            [] if options.no_peers else ["Peer", "Seconds", "MB", "Ratio", "Target"]
        )
        print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)
        for name in names:
            print(report(bench, name, options.runs, not options.no_peers), flush=True)


if __name__ == "__main__":
    main()
