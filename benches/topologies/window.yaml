# What onceflow runs in `window`.

name: ${BENCH_NAME}
kafka:
  brokers: ${KAFKA_BROKERS}
stages:
  paid:
    from: ${BENCH_SOURCE}
    steps:
      - aggregate:
          time: timestamp(value.occurredAt)
          window:
            tumbling: 1m
          grace: 5s
          emit: final
          fields:
            orders: count()
            totalCents: sum(value.items.map(i, i.qty * i.priceCents).sum())
      - set:
          minute: window.start
    to: ${BENCH_TARGET}
