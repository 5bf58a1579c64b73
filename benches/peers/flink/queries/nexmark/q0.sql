CREATE TABLE bids (auction BIGINT, bidder BIGINT, price BIGINT, `dateTime` BIGINT, extra STRING) LIKE bid_topic;
CREATE TABLE results (auction BIGINT, bidder BIGINT, price BIGINT, `dateTime` BIGINT, extra STRING) LIKE appended;

INSERT INTO results
SELECT CAST(auction AS STRING), auction, bidder, price, `dateTime`, extra FROM bids;
