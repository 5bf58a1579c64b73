# Top 10 prices: each auction's ten highest bids, as one record for each rank that a bid changes.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  q19:
    from: nexmark.bids
    steps:
      - let:
          text: toJson(value) # As text, the nine other bids cost less to read and store again.
      - aggregate:
          into: best
          fields:
            bids: top(10, [value.price, text], value.price)
      - explode: >-
          best.bids.transformList(i, bid, bid[0] < value.price || bid[1] == text, parseJson(bid[1]).merge({"rank": i + 1}))
      - key:
          auction: value.auction
          rank: value.rank
    to: nexmark.q19.results
