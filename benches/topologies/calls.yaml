# What onceflow runs in `calls`. `orderId` comes from the reply, so a reply given to the wrong record shows.

name: ${BENCH_NAME}
kafka:
  brokers: ${KAFKA_BROKERS}
stages:
  paid:
    from: ${BENCH_SOURCE}
    concurrency: 256
    steps:
      - http:
          url: ${BENCH_SERVICE}/orders/{value.orderId}/capture
          method: POST
          body: value
          into: reply
      - filter: value.status == "PAID"
      - map:
          eventId: value.eventId
          orderId: reply.body.orderId
          customerId: value.customer.id
          country: value.customer.country.upperAscii()
          lines: size(value.items)
          totalCents: value.items.map(i, i.qty * i.priceCents).sum()
          priority: value.customer.tier == "gold"
    to: ${BENCH_TARGET}
