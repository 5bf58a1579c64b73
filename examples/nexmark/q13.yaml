# Bounded side input join: each bid, with a label from a table of 10,000 rows.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
tables:
  labels:
    topic: nexmark.labels
    format: text
stages:
  q13:
    from: nexmark.bids
    steps:
      - lookup:
          table: labels
          key: value.auction % 10000
          into: label
      - map:
          auction: value.auction
          bidder: value.bidder
          price: value.price
          dateTime: value.dateTime
          label: label
    to: nexmark.q13.results
