# Monitor new users: the people who sign up and open an auction within the same window of 10 seconds.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  q8:
    from: [nexmark.persons, nexmark.auctions]
    steps:
      - key: value.?seller.orValue(value.id)
      - map:
          name: value.?name
          seller: value.?seller
      - aggregate:
          window:
            tumbling: 10s
          grace: 4s
          fields:
            name: first(value.?name)
            auctions: count(value.?seller)
      - filter: value.name != null && value.auctions > 0
      - map:
          name: value.name
          windowStart: window.start.toMillis()
    to: nexmark.q8.results
