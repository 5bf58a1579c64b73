# Calculation: the bids of 1 to 50 million euros, with their time of day and the number of c's in their text.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  q14:
    from: nexmark.bids
    steps:
      - let:
          euros: decimal("0.908") * value.price
      - filter: euros > 1000000 && euros < 50000000
      - let:
          hour: timestampMillis(value.dateTime).getHours()
      - map:
          auction: value.auction
          bidder: value.bidder
          price: euros
          timeOfDay: 'hour >= 8 && hour <= 18 ? "day" : hour <= 6 || hour >= 20 ? "night" : "other"'
          dateTime: value.dateTime
          extra: value.extra
          cs: size(value.extra.split("c")) - 1
    to: nexmark.q14.results
