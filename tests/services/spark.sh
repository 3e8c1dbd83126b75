# shellcheck shell=bash disable=SC2154
# Spark, with Delta Lake. It is only installed; whoever uses it starts it.

export DELTATAP_TEST_SPARK
DELTATAP_TEST_SPARK=$cache/spark-$(cat tests/services/spark-pom.xml tests/services/spark.sh | cksum | cut -d' ' -f1)

install_spark() {
  "$DELTATAP_TEST_PYTHON" -m pip install --quiet --no-compile --target "$DELTATAP_TEST_SPARK/python" pyspark==4.2.0
  fetch_jars tests/services/spark-pom.xml "$DELTATAP_TEST_SPARK/jars"
}

install_once "$DELTATAP_TEST_SPARK" install_spark
