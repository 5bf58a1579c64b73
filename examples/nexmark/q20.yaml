# Expand bid with auction: each bid in category 10, with its auction.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
include: common.yaml
stages:
  q20:
    from: nexmark.bids
    steps:
      - steps: withAuction
      - filter: auction.category == 10
      - map:
          bid: value
          auction: auction
    to: nexmark.q20.results
    on_error:
      retry: [1s, 10s]
