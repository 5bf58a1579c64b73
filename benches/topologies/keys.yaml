# What onceflow runs in `keys`.

name: ${BENCH_NAME}
kafka:
  brokers: ${KAFKA_BROKERS}
stages:
  paid:
    from: ${BENCH_SOURCE}
    steps:
      - aggregate:
          emit: updates
          fields:
            payments: count()
            totalCents: sum(value.cents)
    to: ${BENCH_TARGET}
