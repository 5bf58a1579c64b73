CREATE TABLE bids (auction BIGINT, bidder BIGINT, price BIGINT, `dateTime` BIGINT, extra STRING) LIKE bid_topic;
CREATE TABLE results (auction BIGINT, bidder BIGINT, price DECIMAL(18, 3), `dateTime` BIGINT, extra STRING) LIKE appended;

INSERT INTO results
SELECT CAST(auction AS STRING), auction, bidder, 0.908 * CAST(price AS DECIMAL(12, 0)), `dateTime`, extra FROM bids;
