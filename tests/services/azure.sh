# shellcheck shell=bash disable=SC2154
# Azurite, Microsoft's Blob Storage emulator, with the container `lake`.

install_once "$cache/azurite" npm install --silent --no-audit --no-fund --no-update-notifier \
  --prefix "$cache/azurite" azurite@3.37.0

azure_port=$(free_port)
azure_key=$(printf test-secret-for-azurite | base64)
start azure env "AZURITE_ACCOUNTS=testaccount:$azure_key" "$cache/azurite/node_modules/.bin/azurite-blob" \
  --silent --disableTelemetry --skipApiVersionCheck --inMemoryPersistence --blobHost 127.0.0.1 --blobPort "$azure_port"

DELTATAP_TEST_AZURE="DefaultEndpointsProtocol=http;AccountName=testaccount;AccountKey=$azure_key"
export DELTATAP_TEST_AZURE+=";BlobEndpoint=http://127.0.0.1:$azure_port/testaccount"
await azure curl --noproxy '*' "http://127.0.0.1:$azure_port"
"$DELTATAP_TEST_PYTHON" -c 'import os; from azure.storage.blob import BlobServiceClient as Blobs
Blobs.from_connection_string(os.environ["DELTATAP_TEST_AZURE"]).create_container("lake")'
