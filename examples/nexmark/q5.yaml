# Hot items: every 2 seconds, the auctions with the most bids in the last 10.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  q5:
    from: nexmark.bids
    steps:
      - aggregate: # A bid counts once here, and not in each of its five windows.
          window:
            tumbling: 2s
          grace: 4s
          fields:
            bids: count()
      - aggregate:
          window:
            hopping: {size: 10s, every: 2s}
          grace: 0s
          idle: 1s
          fields:
            bids: sum(value.bids)
      - set:
          auction: int(key)
          windowEnd: window.end.toMillis()
      - key: value.windowEnd
      - aggregate:
          time: timestampMillis(value.windowEnd - 1)
          window:
            tumbling: 2s
          grace: 0s
          idle: 1s
          fields:
            hottest: allMaxBy(value, value.bids)
      - explode: value.hottest
    to: nexmark.q5.results
