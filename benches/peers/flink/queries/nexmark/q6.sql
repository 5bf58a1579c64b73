CREATE TABLE auctions (seller BIGINT) LIKE closing_auction_topic;
CREATE TABLE bids (auction BIGINT, price BIGINT, `dateTime` BIGINT) LIKE timed_bid_topic;
CREATE TABLE results (average BIGINT) LIKE appended;

CREATE VIEW in_time AS
SELECT a.id, a.seller, a.expires, a.closes, b.price
FROM auctions a JOIN bids b
  ON a.id = b.auction AND b.ts BETWEEN a.closes - INTERVAL '1' SECOND AND a.closes AND b.`dateTime` >= a.`dateTime`;

CREATE VIEW sales AS
SELECT window_start, window_end, seller, expires, MAX(price) AS price
FROM TUMBLE(TABLE in_time, DESCRIPTOR(closes), INTERVAL '1' SECOND)
GROUP BY window_start, window_end, id, seller, expires;

-- OVER orders by time alone. A window's Top-N also settles the order of the auctions that close together.
CREATE VIEW sales_in_order AS
SELECT seller, price, PROCTIME() AS pt FROM (
  SELECT *,
    ROW_NUMBER() OVER (PARTITION BY window_start, window_end, seller ORDER BY expires, price DESC) AS place
  FROM sales
)
WHERE place <= 1000;

INSERT INTO results
SELECT CAST(seller AS STRING),
  AVG(price) OVER (PARTITION BY seller ORDER BY pt ROWS BETWEEN 9 PRECEDING AND CURRENT ROW)
FROM sales_in_order;
