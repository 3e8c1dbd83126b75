# shellcheck shell=bash disable=SC2154
# Other people's Delta, Parquet and Delta Sharing readers, and the benchmark's peers.

python_env=$cache/python-$(cksum <tests/requirements.txt | cut -d' ' -f1)

install_python() {
  python3 -m venv "$python_env"
  "$python_env/bin/pip" install --quiet --requirement tests/requirements.txt
}

install_once "$python_env" install_python
export DELTATAP_TEST_PYTHON=$python_env/bin/python
