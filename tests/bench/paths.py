"""The paths that the benchmark times."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Path:
    table: str
    kind: str
    """The kind of target, which is also the sink's type."""
    peer: str
    target_ratio: float
    facts: str = ""
    """What a right copy holds, if not the table's rows."""
    sink: dict[str, Any] = field(default_factory=dict)
    command: tuple[str, ...] = ()
    """A deltatap command to time in place of a pipeline."""
    shares: tuple[str, ...] = ("late",)
    """deltatap runs once against each. The peer runs against the last."""


FILTER = {"where": "dataPoint = 'ACTIVE_POWER' AND value > 400", "select": "id, siteName, value, tsConnector"}
LOAD_THEN_CATCH_UP = ("early", "late")

PATHS = {
    "postgres": Path("readings", "postgres", "script_postgres", 1.4),
    "postgres-mirror": Path(
        "orders", "postgres", "script_postgres_mirror", 1.3, sink={"key": "id"}, shares=LOAD_THEN_CATCH_UP
    ),
    "parquet": Path("readings", "parquet", "script_parquet", 5),
    "parquet-filtered": Path("readings", "parquet", "duckdb_filtered", 1.7, facts="readings filtered", sink=FILTER),
    "delta": Path("readings", "delta", "script_delta", 4),
    "delta-mirror": Path("orders", "delta", "script_delta_mirror", 1.5, sink={"key": "id"}, shares=LOAD_THEN_CATCH_UP),
    "kafka": Path("readings", "kafka", "script_kafka", 2),
    "read": Path("readings", "parquet", "official_read", 3, command=("read",)),
    "changes": Path(
        "orders", "parquet", "official_changes", 3, facts="orders changes", command=("changes", "--from", "2")
    ),
    "read-small-files": Path("small", "parquet", "official_read", 10, command=("read",), shares=("distant",)),
}
