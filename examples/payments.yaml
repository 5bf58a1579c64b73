# The shop, with a second stage that charges each paid order. `onceflow demo` runs this file; to test it without Kafka:
#
#   onceflow test examples/payments.yaml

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
  charge:
    from:
      topic: orders.paid
      event_id: value.orderId # for dedupe and the Idempotency-Key
    concurrency: 32
    steps:
      - dedupe:
          for: 24h
      - http:
          url: ${PAYMENTS_URL}/orders/{value.orderId}/capture
          body:
            amountCents: value.totalCents
          into: reply
      - set:
          captureId: reply.body.id
    to: orders.charged
    on_error:
      retry: [2s, 10s, 1m] # the customer's later orders wait too
      compensate: # when those have run out
        topic: orders.cancel
        value:
          orderId: value.orderId
          reason: error.message
