# What onceflow runs in `join` and `join-large`.

name: ${BENCH_NAME}
kafka:
  brokers: ${KAFKA_BROKERS}
stages:
  paid:
    from: ${BENCH_SOURCE}
    steps:
      - join:
          with: ${BENCH_PAYMENTS}
          within: 15m
          into: payment
          missing: drop
      - map:
          orderId: value.orderId
          customerId: value.customerId
          paymentId: payment.paymentId
    to: ${BENCH_TARGET}
