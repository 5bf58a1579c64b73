-- Each checkpoint writes the whole state, which grows large.
SET 'execution.checkpointing.interval' = '5s';

CREATE TABLE bids (
  auction BIGINT, bidder BIGINT, price BIGINT, ts TIMESTAMP_LTZ(3) METADATA FROM 'timestamp'
) LIKE bid_topic;
CREATE TABLE results (
  `day` DATE, bids BIGINT, lowBids BIGINT, middleBids BIGINT, highBids BIGINT, bidders BIGINT, lowBidders BIGINT,
  middleBidders BIGINT, highBidders BIGINT, auctions BIGINT, lowAuctions BIGINT, middleAuctions BIGINT,
  highAuctions BIGINT, PRIMARY KEY (`day`) NOT ENFORCED
) LIKE upserted;

INSERT INTO results
SELECT CAST(ts AS DATE),
  COUNT(*),
  COUNT(*) FILTER (WHERE price < 10000),
  COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000),
  COUNT(*) FILTER (WHERE price >= 1000000),
  COUNT(DISTINCT bidder),
  COUNT(DISTINCT bidder) FILTER (WHERE price < 10000),
  COUNT(DISTINCT bidder) FILTER (WHERE price >= 10000 AND price < 1000000),
  COUNT(DISTINCT bidder) FILTER (WHERE price >= 1000000),
  COUNT(DISTINCT auction),
  COUNT(DISTINCT auction) FILTER (WHERE price < 10000),
  COUNT(DISTINCT auction) FILTER (WHERE price >= 10000 AND price < 1000000),
  COUNT(DISTINCT auction) FILTER (WHERE price >= 1000000)
FROM bids
GROUP BY CAST(ts AS DATE);
