-- Each checkpoint writes the whole state, which grows large.
SET 'execution.checkpointing.interval' = '5s';

CREATE TABLE auctions (
  itemName STRING, description STRING, initialBid BIGINT, reserve BIGINT, seller BIGINT, category BIGINT,
  extra STRING
) LIKE closing_auction_topic;
CREATE TABLE bids (auction BIGINT, bidder BIGINT, price BIGINT, `dateTime` BIGINT, extra STRING) LIKE timed_bid_topic;
CREATE TABLE results (
  auction ROW<id BIGINT, itemName STRING, description STRING, initialBid BIGINT, reserve BIGINT,
    `dateTime` BIGINT, expires BIGINT, seller BIGINT, category BIGINT, extra STRING>,
  bid ROW<bidder BIGINT, price BIGINT, `dateTime` BIGINT, extra STRING>
) LIKE appended;

CREATE VIEW in_time AS
SELECT a.*, b.bidder, b.price, b.`dateTime` AS bidTime, b.extra AS bidExtra
FROM auctions a JOIN bids b
  ON a.id = b.auction AND b.ts BETWEEN a.closes - INTERVAL '1' SECOND AND a.closes AND b.`dateTime` >= a.`dateTime`;

INSERT INTO results
SELECT CAST(id AS STRING),
  ROW(id, itemName, description, initialBid, reserve, `dateTime`, expires, seller, category, extra),
  ROW(bidder, price, bidTime, bidExtra)
FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end, id ORDER BY price DESC, bidTime) AS place
  FROM TUMBLE(TABLE in_time, DESCRIPTOR(closes), INTERVAL '1' SECOND)
)
WHERE place <= 1;
