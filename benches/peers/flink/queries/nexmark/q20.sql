-- Each checkpoint writes the whole state, which grows large.
SET 'execution.checkpointing.interval' = '5s';

CREATE TABLE auctions (
  id BIGINT, itemName STRING, description STRING, initialBid BIGINT, reserve BIGINT, `dateTime` BIGINT, expires BIGINT,
  seller BIGINT, category BIGINT, extra STRING
) LIKE timed_auction_topic;
CREATE TABLE bids (
  auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, `dateTime` BIGINT, extra STRING
) LIKE timed_bid_topic;
CREATE TABLE results (
  bid ROW<auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, `dateTime` BIGINT, extra STRING>,
  auction ROW<id BIGINT, itemName STRING, description STRING, initialBid BIGINT, reserve BIGINT,
    `dateTime` BIGINT, expires BIGINT, seller BIGINT, category BIGINT, extra STRING>
) LIKE appended;

-- A bid comes within a second of its auction, so the join need not keep every bid for ever.
INSERT INTO results
SELECT CAST(a.id AS STRING),
  ROW(b.auction, b.bidder, b.price, b.channel, b.url, b.`dateTime`, b.extra),
  ROW(a.id, a.itemName, a.description, a.initialBid, a.reserve, a.`dateTime`, a.expires, a.seller, a.category, a.extra)
FROM bids b JOIN auctions a
  ON b.auction = a.id AND b.ts BETWEEN a.ts - INTERVAL '1' SECOND AND a.ts + INTERVAL '1' SECOND
WHERE a.category = 10;
