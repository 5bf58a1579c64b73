CREATE TABLE auctions (category BIGINT) LIKE closing_auction_topic;
CREATE TABLE bids (auction BIGINT, price BIGINT, `dateTime` BIGINT) LIKE timed_bid_topic;
CREATE TABLE results (
  category BIGINT, auctions BIGINT, average BIGINT, PRIMARY KEY (category) NOT ENFORCED
) LIKE upserted;

CREATE VIEW in_time AS
SELECT a.id, a.category, a.closes, b.price
FROM auctions a JOIN bids b
  ON a.id = b.auction AND b.ts BETWEEN a.closes - INTERVAL '1' SECOND AND a.closes AND b.`dateTime` >= a.`dateTime`;

INSERT INTO results
SELECT category, COUNT(*), AVG(price)
FROM (
  SELECT category, MAX(price) AS price
  FROM TUMBLE(TABLE in_time, DESCRIPTOR(closes), INTERVAL '1' SECOND)
  GROUP BY window_start, window_end, id, category
)
GROUP BY category;
