# shellcheck shell=bash disable=SC2154
# An S3 server with the bucket `lake`: MinIO where micromamba can install it, otherwise moto.

s3_port=$(free_port)
export DELTATAP_TEST_S3=http://127.0.0.1:$s3_port

if command -v micromamba >/dev/null; then
  install_once "$cache/minio" micromamba create --quiet --yes --prefix "$cache/minio" --override-channels \
    --channel conda-forge minio-server
  start s3 env MINIO_ROOT_USER=test-key MINIO_ROOT_PASSWORD=test-secret MINIO_UPDATE=off MINIO_BROWSER=off \
    MINIO_CALLHOME_ENABLE=off "$cache/minio/bin/minio" --config-dir "$scratch/minio-config" \
    server --quiet --address "127.0.0.1:$s3_port" "$scratch/s3"
else
  install_moto() { python3 -m venv "$cache/moto" && "$cache/moto/bin/pip" install --quiet 'moto[server]==5.*'; }
  install_once "$cache/moto" install_moto
  start s3 "$cache/moto/bin/moto_server" --host 127.0.0.1 --port "$s3_port"
fi

await s3 curl --fail --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 --user test-key:test-secret \
  --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' --request PUT "$DELTATAP_TEST_S3/lake"
