CREATE TABLE bids (auction BIGINT, bidder BIGINT, price BIGINT, `dateTime` BIGINT, extra STRING) LIKE timed_bid_topic;
CREATE TABLE results (auction BIGINT, bidder BIGINT, price BIGINT, `dateTime` BIGINT, extra STRING) LIKE appended;

-- A window's Top-N has no RANK(), so ties are sought among its first ten rows.
CREATE VIEW leaders AS
SELECT *, MAX(price) OVER (ORDER BY window_time RANGE BETWEEN INTERVAL '1' SECOND PRECEDING AND CURRENT ROW) AS most
FROM (
  SELECT window_start, window_end, window_time, auction, bidder, price, `dateTime`, extra,
    ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY price DESC) AS place
  FROM TUMBLE(TABLE bids, DESCRIPTOR(ts), INTERVAL '10' SECOND)
)
WHERE place <= 10;

INSERT INTO results
SELECT CAST(millis(window_end) AS STRING), auction, bidder, price, `dateTime`, extra
FROM leaders
WHERE price = most;
