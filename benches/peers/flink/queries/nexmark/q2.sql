CREATE TABLE bids (auction BIGINT, price BIGINT) LIKE bid_topic;
CREATE TABLE results (auction BIGINT, price BIGINT) LIKE appended;

INSERT INTO results
SELECT CAST(auction AS STRING), auction, price FROM bids WHERE MOD(auction, 123) = 0;
