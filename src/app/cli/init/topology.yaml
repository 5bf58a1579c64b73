# Every record settles exactly once: it is delivered, filtered out or dead-lettered.
# `onceflow schema` prints this file's JSON Schema, for your editor.

name: starter # part of each stage's consumer group, so choose yours before the first run
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  paid:
    from: orders
    steps: # the expressions are CEL
      - filter: value.status == "PAID"
      - require: size(value.items) > 0 # or else it goes to orders.DLT
      - map:
          orderId: value.orderId
          totalCents: value.items.map(i, i.qty * i.priceCents).sum()
    to: orders.paid
