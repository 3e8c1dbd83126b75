# helm install sales deploy/chart --values deploy/chart-example.yaml
image: registry.example.com/deltatap:0.1.0
shards: 3
secrets:
  env: [sales-credentials]
  files: [sales-profile]
pipeline: |
  name: sales
  source:
    type: sharing
    table: ./config.share#shop.sales.*
  sinks:
    database:
      type: postgres
      url: ${DATABASE_URL}
      table: "{table}"
      key: [id]
  checkpoint: s3://example-state/deltatap
  checkpoint_storage:
    region: eu-west-1
    access_key_id: ${STATE_KEY_ID}
    secret_access_key: ${STATE_SECRET_KEY}
