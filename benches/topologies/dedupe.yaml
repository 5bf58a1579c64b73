# What onceflow runs in `dedupe` and `dedupe-large`.

name: ${BENCH_NAME}
kafka:
  brokers: ${KAFKA_BROKERS}
stages:
  paid:
    from:
      topic: ${BENCH_SOURCE}
      event_id: value.eventId
    steps:
      - dedupe:
          for: 24h
      - filter: value.status == "PAID"
      - map:
          eventId: value.eventId
          orderId: value.orderId
          customerId: value.customer.id
          country: value.customer.country.upperAscii()
          lines: size(value.items)
          totalCents: value.items.map(i, i.qty * i.priceCents).sum()
          priority: value.customer.tier == "gold"
    to: ${BENCH_TARGET}
