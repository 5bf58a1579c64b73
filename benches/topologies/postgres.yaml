# What onceflow runs in `postgres`.

name: ${BENCH_NAME}
kafka:
  brokers: ${KAFKA_BROKERS}
databases:
  shop:
    url: ${BENCH_DATABASE}
    connections: ${BENCH_CONNECTIONS}
stages:
  paid:
    from:
      topic: ${BENCH_SOURCE}
      event_id: value.eventId
    concurrency: ${BENCH_CONNECTIONS}
    steps:
      - postgres:
          once: true
          statements:
            - sql: UPDATE accounts SET orders = orders + 1, cents = cents + $1 WHERE id = $2
              params:
                - value.items.map(i, i.qty * i.priceCents).sum()
                - value.customer.id
