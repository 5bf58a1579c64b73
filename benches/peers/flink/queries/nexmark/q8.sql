CREATE TABLE persons (id BIGINT, name STRING) LIKE timed_person_topic;
CREATE TABLE auctions (seller BIGINT) LIKE timed_auction_topic;
CREATE TABLE results (name STRING, windowStart BIGINT) LIKE appended;

CREATE VIEW events AS
SELECT ts, id, name, CAST(NULL AS BIGINT) AS seller FROM persons
UNION ALL
SELECT ts, seller, CAST(NULL AS STRING), seller FROM auctions;

INSERT INTO results
SELECT CAST(id AS STRING), MAX(name), millis(window_start)
FROM TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '10' SECOND)
GROUP BY window_start, window_end, id
HAVING MAX(name) IS NOT NULL AND COUNT(seller) > 0;
