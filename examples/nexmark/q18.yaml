# Last bid: each bidder's latest bid in each auction, after each bid.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  q18:
    from: nexmark.bids
    steps:
      - key:
          auction: value.auction
          bidder: value.bidder
    to: nexmark.q18.regrouped
  report: # A second stage takes records as they come. One stage would first merge them by event time.
    from: nexmark.q18.regrouped
    steps:
      - aggregate:
          time: timestampMillis(value.dateTime)
          fields:
            bid: last(value)
      - map: value.bid
    to: nexmark.q18.results
