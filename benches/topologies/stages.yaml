# Ten stages that each do `transform` between topics of their own, in `growth`.

name: ${BENCH_NAME}
kafka:
  brokers: ${KAFKA_BROKERS}
stages:
  paid-0:
    group: ${BENCH_GROUP_0}
    from: ${BENCH_SOURCE_0}
    steps: &transform
      - filter: value.status == "PAID"
      - map:
          eventId: value.eventId
          orderId: value.orderId
          customerId: value.customer.id
          country: value.customer.country.upperAscii()
          lines: size(value.items)
          totalCents: value.items.map(i, i.qty * i.priceCents).sum()
          priority: value.customer.tier == "gold"
    to: ${BENCH_TARGET_0}
  paid-1:
    group: ${BENCH_GROUP_1}
    from: ${BENCH_SOURCE_1}
    steps: *transform
    to: ${BENCH_TARGET_1}
  paid-2:
    group: ${BENCH_GROUP_2}
    from: ${BENCH_SOURCE_2}
    steps: *transform
    to: ${BENCH_TARGET_2}
  paid-3:
    group: ${BENCH_GROUP_3}
    from: ${BENCH_SOURCE_3}
    steps: *transform
    to: ${BENCH_TARGET_3}
  paid-4:
    group: ${BENCH_GROUP_4}
    from: ${BENCH_SOURCE_4}
    steps: *transform
    to: ${BENCH_TARGET_4}
  paid-5:
    group: ${BENCH_GROUP_5}
    from: ${BENCH_SOURCE_5}
    steps: *transform
    to: ${BENCH_TARGET_5}
  paid-6:
    group: ${BENCH_GROUP_6}
    from: ${BENCH_SOURCE_6}
    steps: *transform
    to: ${BENCH_TARGET_6}
  paid-7:
    group: ${BENCH_GROUP_7}
    from: ${BENCH_SOURCE_7}
    steps: *transform
    to: ${BENCH_TARGET_7}
  paid-8:
    group: ${BENCH_GROUP_8}
    from: ${BENCH_SOURCE_8}
    steps: *transform
    to: ${BENCH_TARGET_8}
  paid-9:
    group: ${BENCH_GROUP_9}
    from: ${BENCH_SOURCE_9}
    steps: *transform
    to: ${BENCH_TARGET_9}
