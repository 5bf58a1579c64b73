# Only the binary in this folder has these steps.

name: checkout
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  accept:
    from: orders
    steps:
      - use: mask-card
      - use:
          name: budget
          with:
            limit_cents: ${LIMIT_CENTS:-10000}
      - use:
          name: reserve
          with:
            address: ${WAREHOUSE:-localhost:7070}
          timeout: 2s
    to: orders.accepted
    on_error:
      retry: [10s, 1m]
