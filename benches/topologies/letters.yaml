# What onceflow runs in `letters`, to make them: every order fails, in one of three ways.

name: ${BENCH_NAME}
kafka:
  brokers: ${KAFKA_BROKERS}
stages:
  paid:
    from: ${BENCH_SOURCE}
    steps:
      - require:
          that: value.status != "PAID"
          message: the payment was declined
      - map: value.refund
    to: ${BENCH_TARGET}
    on_error:
      dead_letter:
        limit: off
