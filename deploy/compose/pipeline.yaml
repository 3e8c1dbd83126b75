name: share
source:
  type: sharing
  profile: ${SHARE_PROFILE}
  table: ${SHARE_TABLE}
sinks:
  database:
    type: postgres
    url: postgres://deltatap:${POSTGRES_PASSWORD}@postgres/deltatap
    table: "{schema}_{table}"
    mode: changes # For a mirror of the current rows, replace this line with `key: [id]`.
  events:
    type: kafka
    brokers: kafka:19092
    topic: "{schema}.{table}"
checkpoint: /var/lib/deltatap
