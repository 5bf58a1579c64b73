# Raises an alert when a card pays more than 5 times in 10 minutes, or in two countries within an hour.

name: cards
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  fraud:
    from: payments
    steps:
      - key: value.card
      - aggregate:
          time: timestamp(value.at)
          window:
            sliding: 10m
          into: recent
          fields:
            payments: count()
      - state:
          time: timestamp(value.at)
          into: last
          next:
            country: value.country
          expire:
            after: 1h
      - let:
          tooMany: recent.payments > 5
          twoCountries: last != null && last.country != value.country
      - filter: tooMany || twoCountries
      - map:
          at: value.at
          tooMany: tooMany
          twoCountries: twoCountries
    to: fraud.alerts
