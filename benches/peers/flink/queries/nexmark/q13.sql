CREATE TABLE bids (auction BIGINT, bidder BIGINT, price BIGINT, `dateTime` BIGINT) LIKE bid_topic;
CREATE TABLE results (auction BIGINT, bidder BIGINT, price BIGINT, `dateTime` BIGINT, label STRING) LIKE appended;

INSERT INTO results
SELECT CAST(auction AS STRING), auction, bidder, price, `dateTime`, label_of(MOD(auction, 10000)) FROM bids;
