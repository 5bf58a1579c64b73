# Selection: the prices that are bid in every 123rd auction.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  q2:
    from: nexmark.bids
    steps:
      - filter: value.auction % 123 == 0
      - map:
          auction: value.auction
          price: value.price
    to: nexmark.q2.results
