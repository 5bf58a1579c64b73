CREATE TABLE bids (bidder BIGINT) LIKE timed_bid_topic;
CREATE TABLE results (bids BIGINT, `start` BIGINT, `end` BIGINT) LIKE appended;

INSERT INTO results
SELECT CAST(bidder AS STRING), COUNT(*), millis(window_start), millis(window_end)
FROM SESSION(TABLE bids PARTITION BY bidder, DESCRIPTOR(ts), INTERVAL '10' SECOND)
GROUP BY window_start, window_end, bidder;
