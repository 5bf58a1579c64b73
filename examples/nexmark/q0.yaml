# Pass through: each bid, without its channel and URL.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  q0:
    from: nexmark.bids
    steps:
      - remove: [channel, url]
    to: nexmark.q0.results
