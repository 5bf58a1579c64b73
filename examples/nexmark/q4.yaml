# Average price for a category: the mean winning price so far, each time an auction closes.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
include: common.yaml
stages:
  q4:
    from: nexmark.bids
    steps:
      - steps: bidsInTime
      - aggregate: # An auction's bids share one window, which closes once it has expired.
          time: timestampMillis(auction.expires)
          window:
            tumbling: 1s
          grace: 4s
          fields:
            category: first(auction.category)
            price: max(value.price)
      - key:
          category: value.category
      - aggregate:
          fields:
            auctions: count()
            total: sum(value.price)
      - map:
          auctions: value.auctions
          average: int(value.total) / value.auctions
    to: nexmark.q4.results
    on_error:
      retry: [1s, 10s]
