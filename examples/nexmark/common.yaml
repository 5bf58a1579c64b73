# What several queries share.

tables:
  auctions: nexmark.auctions
define:
  isLow: value.price < 10000
  isMiddle: value.price >= 10000 && value.price < 1000000
  isHigh: value.price >= 1000000
  # A bid that comes before its auction waits for it in the stage's retry topics.
  withAuction:
    - lookup:
        table: auctions
        into: auction
        missing: retry
  bidsInTime:
    - steps: withAuction
    - filter: value.dateTime >= auction.dateTime && value.dateTime <= auction.expires
