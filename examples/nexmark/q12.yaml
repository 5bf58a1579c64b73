# Processing time windows: how many bids each bidder makes in each 10 seconds of the machine's clock.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  q12:
    from: nexmark.bids
    steps:
      - key: value.bidder
      - map: true # Only the key needs to change partitions.
      - aggregate:
          time: now()
          max_ahead: 365d # On a backlog, the clock is far ahead of a record's timestamp.
          window:
            tumbling: 10s
          grace: 0s
          idle: 1s
          fields:
            bids: count()
      - set:
          start: window.start.toMillis()
          end: window.end.toMillis()
    to: nexmark.q12.results
