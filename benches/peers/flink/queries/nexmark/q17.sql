-- Each checkpoint writes the whole state, which grows large.
SET 'execution.checkpointing.interval' = '5s';

CREATE TABLE bids (auction BIGINT, price BIGINT, ts TIMESTAMP_LTZ(3) METADATA FROM 'timestamp') LIKE bid_topic;
CREATE TABLE results (
  auction BIGINT, `day` DATE, bids BIGINT, lowBids BIGINT, middleBids BIGINT, highBids BIGINT, `least` BIGINT,
  most BIGINT, total BIGINT, average BIGINT, PRIMARY KEY (auction, `day`) NOT ENFORCED
) LIKE upserted;

INSERT INTO results
SELECT auction, CAST(ts AS DATE),
  COUNT(*),
  COUNT(*) FILTER (WHERE price < 10000),
  COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000),
  COUNT(*) FILTER (WHERE price >= 1000000),
  MIN(price), MAX(price), SUM(price), AVG(price)
FROM bids
GROUP BY auction, CAST(ts AS DATE);
