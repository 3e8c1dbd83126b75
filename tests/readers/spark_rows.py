"""Prints, as Spark reads them, a Delta table's rows and then the rows that its change feed adds up to."""

import json
import os
import sys

HOME = os.environ["DELTATAP_TEST_SPARK"]
sys.path.insert(0, f"{HOME}/python")
from pyspark.sql import SparkSession  # noqa: E402

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
spark = SparkSession.builder.master("local[2]").config(
    map={
        # Where both have a library, Spark needs its own version.
        "spark.driver.extraClassPath": f"{HOME}/python/pyspark/jars/*:{HOME}/jars/*",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.warehouse.dir": f"{sys.argv[1]}-warehouse",
        "spark.sql.shuffle.partitions": 2,
        "spark.databricks.delta.snapshotPartitions": 2,
        "spark.ui.enabled": "false",
    }
)
delta = spark.getOrCreate().read.format("delta")
rows = delta.load(sys.argv[1]).select("id", "status", "amount")
feed = delta.option("readChangeFeed", "true").option("startingVersion", 0).load(sys.argv[1])
adds = "_change_type IN ('insert', 'update_postimage')"
summed = feed.where(adds).select(rows.columns).exceptAll(feed.where(f"NOT {adds}").select(rows.columns))
for frame in (rows, summed):
    print(json.dumps([row.asDict() for row in frame.collect()], default=str))
