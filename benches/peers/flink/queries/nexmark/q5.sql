CREATE TABLE bids (auction BIGINT) LIKE timed_bid_topic;
CREATE TABLE results (bids BIGINT, auction BIGINT, windowEnd BIGINT) LIKE appended;

CREATE VIEW counts AS
SELECT window_start, window_end, window_time, auction, COUNT(*) AS bids
FROM HOP(TABLE bids, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND)
GROUP BY window_start, window_end, window_time, auction;

-- A window's Top-N has no RANK(), so ties are sought among its first ten rows.
CREATE VIEW leaders AS
SELECT *, MAX(bids) OVER (ORDER BY window_time RANGE BETWEEN INTERVAL '1' SECOND PRECEDING AND CURRENT ROW) AS most
FROM (
  SELECT window_start, window_end, window_time, auction, bids,
    ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY bids DESC) AS place
  FROM counts
)
WHERE place <= 10;

INSERT INTO results
SELECT CAST(millis(window_end) AS STRING), bids, auction, millis(window_end)
FROM leaders
WHERE bids = most;
