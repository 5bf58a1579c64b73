# What onceflow runs in `rekey-latency`: `transform`, after a repartition and an aggregate that each order passes.

name: ${BENCH_NAME}
kafka:
  brokers: ${KAFKA_BROKERS}
stages:
  paid:
    from: ${BENCH_SOURCE}
    steps:
      - let:
          customer: key
      - key: value.shipping.street
      - aggregate:
          window:
            sliding: 10m
          into: recent
          fields:
            orders: count()
      - require: recent.orders >= 1
      - key: customer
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
