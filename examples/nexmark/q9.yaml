# Winning bids: each auction, once it has closed, with its highest bid.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
include: common.yaml
stages:
  q9:
    from: nexmark.bids
    steps:
      - steps: bidsInTime
      - remove: [auction, channel, url]
      - aggregate: # An auction's bids share one window, which closes once it has expired.
          time: timestampMillis(auction.expires)
          window:
            tumbling: 1s
          grace: 4s
          fields:
            # Of equal prices the earliest wins, since an auction lasts less than 10,000,000 ms.
            bid: maxBy(value, value.price * 10000000 - (value.dateTime - auction.dateTime))
      - lookup:
          table: auctions
          into: closed
      - map:
          auction: closed
          bid: value.bid
    to: nexmark.q9.results
    on_error:
      retry: [1s, 10s]
