# A mirror of a table that is shared without its history, kept up by reading only the rows that were written lately.
name: watermark

source:
  type: sharing
  table: ./config.share#shop.sales.orders
  follow: watermark
  watermark: {column: updated_at, lookback: 10 minutes}
  # A watermark cannot see a row that is gone, so the table must mark such rows.
  delete_when: status = 'draft'

sinks:
  warehouse:
    type: postgres
    url: ${DATABASE_URL}
    table: orders
    key: [id]
