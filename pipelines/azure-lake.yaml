# A lake copy of a whole share on Azure: each table as Delta, and every change as Parquet.
name: azure-lake

source:
  type: sharing
  table: ./config.share#shop.*.*
  exclude: [tmp_*]

# A table with a key is mirrored. One without is appended to, and stops at its first update or delete.
tables:
  orders: {key: [id]}

sinks:
  mirror:
    type: delta
    path: ${LAKE:-az://lake}/mirror/{schema}/{table}
    storage: &azure
      connection_string: ${AZURE_STORAGE_CONNECTION_STRING}
    batch: {every: 1 minute}

  archive:
    type: parquet
    path: ${LAKE:-az://lake}/changes/{schema}/{table}
    storage: *azure
    mode: changes
    compression: zstd

checkpoint: ${LAKE:-az://lake}/checkpoint
checkpoint_storage: *azure
