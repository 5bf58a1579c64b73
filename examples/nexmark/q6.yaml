# Average selling price by seller: the mean of a seller's last 10 winning prices, each time an auction closes.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
include: common.yaml
stages:
  q6:
    from: nexmark.bids
    steps:
      - steps: bidsInTime
      - aggregate: # An auction's bids share one window, which closes once it has expired.
          time: timestampMillis(auction.expires)
          window:
            tumbling: 1s
          grace: 4s
          fields:
            seller: first(auction.seller)
            expires: first(auction.expires)
            price: max(value.price)
      - key: value.seller
      - aggregate:
          time: timestampMillis(value.expires)
          fields:
            prices: top(10, value.price, value.expires)
      - map:
          average: int(value.prices.sum()) / size(value.prices)
    to: nexmark.q6.results
    on_error:
      retry: [1s, 10s]
