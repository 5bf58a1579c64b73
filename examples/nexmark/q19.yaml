# Top 10 prices: each auction's ten highest bids, as one record for each rank that a bid changes.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  q19:
    from: nexmark.bids
    steps:
      - aggregate:
          into: best
          fields:
            bids: top(10, value, value.price)
      - explode: 'best.bids.transformList(i, bid, bid.price < value.price || bid == value, bid.merge({"rank": i + 1}))'
      - key:
          auction: value.auction
          rank: value.rank
    to: nexmark.q19.results
