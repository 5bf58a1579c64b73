# Auction statistics: the number and the prices of an auction's bids so far that day, after each bid.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
include: common.yaml
stages:
  q17:
    from: nexmark.bids
    steps:
      - aggregate:
          window:
            calendar: day
          emit: updates
          fields:
            bids: count()
            lowBids: 'count(isLow ? 1 : null)'
            middleBids: 'count(isMiddle ? 1 : null)'
            highBids: 'count(isHigh ? 1 : null)'
            least: min(value.price)
            most: max(value.price)
            total: sum(value.price)
      - key:
          auction: int(key)
          day: window.start.format("%F")
      - set:
          average: int(value.total) / value.bids
    to: nexmark.q17.results
