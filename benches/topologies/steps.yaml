# `transform` with ten times its two steps, in `growth`. Each map has seven fields, and adds up the items.

name: ${BENCH_NAME}
kafka:
  brokers: ${KAFKA_BROKERS}
stages:
  paid:
    from: ${BENCH_SOURCE}
    steps:
      - &keep
        filter: value.status == "PAID"
      - &rebuild
        map:
          eventId: value.eventId
          orderId: value.orderId
          status: value.status.upperAscii()
          customer: value.customer
          items: value.items
          lines: size(value.items)
          totalCents: value.items.map(i, i.qty * i.priceCents).sum()
      - *keep
      - *rebuild
      - *keep
      - *rebuild
      - *keep
      - *rebuild
      - *keep
      - *rebuild
      - *keep
      - *rebuild
      - *keep
      - *rebuild
      - *keep
      - *rebuild
      - *keep
      - *rebuild
      - *keep
      - map:
          eventId: value.eventId
          orderId: value.orderId
          customerId: value.customer.id
          country: value.customer.country.upperAscii()
          lines: size(value.items)
          totalCents: value.items.map(i, i.qty * i.priceCents).sum()
          priority: value.customer.tier == "gold"
    to: ${BENCH_TARGET}
