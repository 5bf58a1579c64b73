# Currency conversion: each bid, with its price in euros.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  q1:
    from: nexmark.bids
    steps:
      - map:
          auction: value.auction
          bidder: value.bidder
          price: decimal("0.908") * value.price
          dateTime: value.dateTime
          extra: value.extra
    to: nexmark.q1.results
