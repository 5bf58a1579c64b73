# Matches each order with its payment, and cancels it if none comes in 15 minutes.
# docs/guides/join-two-streams.md explains it.

name: billing
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  reconcile:
    from: orders
    steps:
      - key: value.orderId
      - join:
          time: timestamp(value.at)
          with:
            topic: payments
            filter: value.status == "CAPTURED"
            key: value.orderId
            time: timestamp(value.paidAt)
          after: 15m
          match: first
          into: payment
          missing: null # an unpaid order goes on too
          unmatched: payments.orphan
    to:
      - topic: orders.cancel
        when: payment == null
      - topic: orders.mismatch
        when: payment.amount != value.amount
      - topic: orders.settled
