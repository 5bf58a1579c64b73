# What onceflow runs in `outbox` and `outbox-latency`.

name: ${BENCH_NAME}
kafka:
  brokers: ${KAFKA_BROKERS}
databases:
  shop: ${BENCH_DATABASE}
stages:
  paid:
    from:
      outbox: outbox
    to: ${BENCH_TARGET}
