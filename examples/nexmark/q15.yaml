# Bidding statistics: a day's bids, bidders and auctions so far, in all and in three bands of price, after each bid.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
include: common.yaml
stages:
  q15:
    from: nexmark.bids
    steps:
      - key:
          day: meta.timestamp.format("%F")
      - map:
          auction: value.auction
          bidder: value.bidder
          price: value.price
    to: nexmark.q15.regrouped
  report: # A second stage takes records as they come. One stage would first merge them by event time.
    from: nexmark.q15.regrouped
    steps:
      - aggregate:
          fields:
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
    to: nexmark.q15.results
