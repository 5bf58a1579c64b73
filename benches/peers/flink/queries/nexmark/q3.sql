-- Each checkpoint writes the whole state, which grows large.
SET 'execution.checkpointing.interval' = '5s';

CREATE TABLE auctions (id BIGINT, seller BIGINT, category BIGINT) LIKE auction_topic;
CREATE TABLE persons (id BIGINT, name STRING, city STRING, `state` STRING) LIKE person_topic;
CREATE TABLE results (name STRING, city STRING, `state` STRING, auction BIGINT) LIKE appended;

INSERT INTO results
SELECT CAST(p.id AS STRING), p.name, p.city, p.`state`, a.id
FROM auctions a JOIN persons p ON a.seller = p.id
WHERE a.category = 10 AND p.`state` IN ('or', 'id', 'ca');
