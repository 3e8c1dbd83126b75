# shellcheck shell=bash disable=SC2154
# The programs that check deploy/ and system calls. They are only installed; the tests start what they need.

export DELTATAP_TEST_CONDA=$cache/kubernetes-1.34
export DELTATAP_TEST_PROMTOOL=$cache/promtool/usr/bin/promtool

# conda-forge's Prometheus comes without promtool.
unpack_promtool() {
  local apt=(apt-get -qq -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1" -o "APT::Sandbox::User=$(id -un)")
  mkdir -p "$1/lists/partial"
  "${apt[@]}" update
  env -C "$1" "${apt[@]}" download prometheus
  dpkg --extract "$1"/*.deb "$1"
  rm -rf "$1/lists" "$1"/*.{deb,bin}
}

if has apt-get with_promtool; then
  install_once "$cache/promtool" unpack_promtool "$cache/promtool"
fi
if has micromamba with_conda; then
  install_once "$DELTATAP_TEST_CONDA" micromamba create --quiet --yes --prefix "$DELTATAP_TEST_CONDA" \
    --override-channels --channel conda-forge docker-compose etcd kubernetes-helm kubernetes-{client,server}=1.34
fi
has systemd-analyze with_systemd || true
has strace with_strace || true
