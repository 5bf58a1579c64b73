# Highest bid: the bids with the highest price in each 10 seconds.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  q7:
    from: nexmark.bids
    steps:
      - remove: [channel, url]
      - aggregate: # Only the best of each auction need to change partitions.
          window:
            tumbling: 10s
          grace: 4s
          fields:
            bids: allMaxBy(value, value.price)
      - explode: value.bids
      - key: window.end.toMillis()
      - aggregate:
          window:
            tumbling: 10s
          grace: 0s
          idle: 1s
          fields:
            bids: allMaxBy(value, value.price)
      - explode: value.bids
    to: nexmark.q7.results
