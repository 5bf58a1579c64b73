# What onceflow runs in `lookup`.

name: ${BENCH_NAME}
kafka:
  brokers: ${KAFKA_BROKERS}
tables:
  customers:
    topic: ${BENCH_TABLE}
stages:
  paid:
    from: ${BENCH_SOURCE}
    steps:
      - filter: value.status == "PAID"
      - lookup:
          table: customers
          key: key
          into: customer
      - map:
          eventId: value.eventId
          orderId: value.orderId
          customerId: value.customer.id
          country: value.customer.country.upperAscii()
          lines: size(value.items)
          totalCents: value.items.map(i, i.qty * i.priceCents).sum()
          priority: value.customer.tier == "gold"
          account: customer.account
    to: ${BENCH_TARGET}
