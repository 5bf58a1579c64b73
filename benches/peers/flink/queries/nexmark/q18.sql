-- Each checkpoint writes the whole state, which grows large.
SET 'execution.checkpointing.interval' = '5s';

CREATE TABLE bids (
  auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, `dateTime` BIGINT, extra STRING,
  pt AS PROCTIME()
) LIKE bid_topic;
CREATE TABLE results (
  auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, `dateTime` BIGINT, extra STRING,
  PRIMARY KEY (auction, bidder) NOT ENFORCED
) WITH ('value.fields-include' = 'ALL') LIKE upserted;

-- This keeps one time for each key, where ROW_NUMBER() would keep the whole bid.
INSERT INTO results
SELECT auction, bidder, price, channel, url, `dateTime`, extra
FROM (SELECT *, MAX(`dateTime`) OVER (PARTITION BY auction, bidder ORDER BY pt) AS latest FROM bids)
WHERE `dateTime` = latest;
