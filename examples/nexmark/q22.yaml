# URL directories: each bid, with the first three folders of its URL.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  q22:
    from: nexmark.bids
    steps:
      - let:
          parts: value.url.split("/")
      - map:
          auction: value.auction
          bidder: value.bidder
          price: value.price
          channel: value.channel
          dir1: parts[3]
          dir2: parts[4]
          dir3: parts[5]
    to: nexmark.q22.results
