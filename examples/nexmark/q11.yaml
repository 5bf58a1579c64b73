# User sessions: how many bids each bidder makes before a pause of more than 10 seconds.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  q11:
    from: nexmark.bids
    steps:
      - key: value.bidder
      - map: true # Only the key and the timestamp need to change partitions.
      - aggregate:
          window:
            session: 10s
          grace: 4s
          fields:
            bids: count()
      - set:
          start: window.start.toMillis()
          end: window.end.toMillis() + 10000
    to: nexmark.q11.results
