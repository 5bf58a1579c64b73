# Sums up the paid orders of a shop. To try it without Kafka:
#
#   onceflow try examples/orders.yaml examples/orders.jsonl

name: shop
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  paid:
    from: orders
    steps:
      - filter: value.status == "PAID"
      - require: size(value.items) > 0
      - map:
          orderId: value.orderId
          country: value.customer.country.upperAscii()
          totalCents: value.items.map(i, i.qty * i.priceCents).sum()
    to: orders.paid # bad records go to orders.DLT
