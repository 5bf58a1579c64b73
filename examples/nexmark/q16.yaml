# Channel statistics: the figures of q15 for each channel, with the minute of its latest bid.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
include: common.yaml
stages:
  q16:
    from: nexmark.bids
    steps:
      - key:
          channel: value.channel
          day: meta.timestamp.format("%F")
      - map:
          auction: value.auction
          bidder: value.bidder
          price: value.price
          dateTime: value.dateTime
    to: nexmark.q16.regrouped
  report: # A second stage takes records as they come. One stage would first merge them by event time.
    from: nexmark.q16.regrouped
    steps:
      - aggregate:
          fields:
            minute: max(value.dateTime)
            bids: count()
            lowBids: 'count(isLow ? 1 : null)'
            middleBids: 'count(isMiddle ? 1 : null)'
            highBids: 'count(isHigh ? 1 : null)'
            bidders: countDistinct(value.bidder)
            lowBidders: 'countDistinct(isLow ? value.bidder : null)'
            middleBidders: 'countDistinct(isMiddle ? value.bidder : null)'
            highBidders: 'countDistinct(isHigh ? value.bidder : null)'
            auctions: countDistinct(value.auction)
            lowAuctions: 'countDistinct(isLow ? value.auction : null)'
            middleAuctions: 'countDistinct(isMiddle ? value.auction : null)'
            highAuctions: 'countDistinct(isHigh ? value.auction : null)'
      - set:
          minute: timestampMillis(it).format("%H:%M")
    to: nexmark.q16.results
