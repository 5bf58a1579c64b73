# Local item suggestion: the auctions of category 10 whose sellers live in Oregon, Idaho or California.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  q3:
    from: nexmark.auctions
    steps:
      - filter: value.category == 10
      - key: value.seller
      - map: value.id
      - join:
          with:
            topic: nexmark.persons
            filter: value.state in ["or", "id", "ca"]
          within: 365d
          into: seller
          missing: drop
      - map:
          name: seller.name
          city: seller.city
          state: seller.state
          auction: value
    to: nexmark.q3.results
