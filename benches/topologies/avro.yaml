# What onceflow runs in the `avro` benchmark: transform.yaml with other formats. Every setting is left at its default.

name: ${BENCH_NAME}
kafka:
  brokers: ${KAFKA_BROKERS}
schema_registry:
  url: ${BENCH_REGISTRY}
stages:
  paid:
    from:
      topic: ${BENCH_SOURCE}
      format: avro
    steps:
      - filter: value.status == "PAID"
      - map:
          eventId: value.eventId
          orderId: value.orderId
          customerId: value.customer.id
          country: value.customer.country.upperAscii()
          lines: size(value.items)
          totalCents: value.items.map(i, i.qty * i.priceCents).sum()
          priority: value.customer.tier == "gold"
    to:
      topic: ${BENCH_TARGET}
      schema: summary.avsc
