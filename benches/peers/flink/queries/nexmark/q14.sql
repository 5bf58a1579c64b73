CREATE TABLE bids (auction BIGINT, bidder BIGINT, price BIGINT, `dateTime` BIGINT, extra STRING) LIKE bid_topic;
CREATE TABLE results (
  auction BIGINT, bidder BIGINT, price DECIMAL(18, 3), timeOfDay STRING, `dateTime` BIGINT, extra STRING, cs BIGINT
) LIKE appended;

INSERT INTO results
SELECT CAST(auction AS STRING), auction, bidder, euros,
  CASE WHEN h BETWEEN 8 AND 18 THEN 'day' WHEN h <= 6 OR h >= 20 THEN 'night' ELSE 'other' END,
  `dateTime`, extra, count_of_c(extra)
FROM (SELECT *, 0.908 * CAST(price AS DECIMAL(12, 0)) AS euros, MOD(`dateTime` / 3600000, 24) AS h FROM bids)
WHERE euros > 1000000 AND euros < 50000000;
