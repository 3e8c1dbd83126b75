# One message when a large order is placed, and one when it is no longer large or no longer placed.
name: order-alerts

source:
  type: sharing
  table: ./config.share#shop.sales.orders
  start: latest

where: status = 'placed' AND amount > 10000

sinks:
  alerts:
    type: kafka
    brokers: ${KAFKA_BROKERS:-localhost:9092}
    topic: ${ALERT_TOPIC:-large-orders}
    key: [id]
    only: [insert, delete]
