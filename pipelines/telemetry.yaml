# Plant telemetry for a dashboard: each sensor's latest value, and a chart by the minute.
name: telemetry

source:
  type: sharing
  table: ./config.share#plant.scada.readings

# The connector sends its time in milliseconds since 1970.
select: siteName, dataPoint, value, unit, timestamp_millis(tsConnector) AS time

sinks:
  latest:
    type: postgres
    url: ${DATABASE_URL}
    table: latest_readings
    column_case: lower
    key: [siteName, dataPoint]
    order_by: [time]

  chart:
    type: postgres
    url: ${DATABASE_URL}
    table: readings_per_minute
    column_case: lower
    group_by:
      - siteName
      - dataPoint
      - date_trunc('minute', time) AS minute
    aggregate:
      readings: count(*)
      mean: avg(value)
      peak: max(value)
