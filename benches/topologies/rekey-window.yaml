# What onceflow runs in `rekey-window`.

name: ${BENCH_NAME}
kafka:
  brokers: ${KAFKA_BROKERS}
stages:
  paid:
    from: ${BENCH_SOURCE}
    steps:
      - key: value.shipping.street
      - map:
          at: value.occurredAt
          cents: value.items.map(i, i.qty * i.priceCents).sum()
      - aggregate:
          time: value.at
          window:
            tumbling: 1m
          fields:
            orders: count()
            totalCents: sum(value.cents)
      - set:
          minute: window.start
    to: ${BENCH_TARGET}
