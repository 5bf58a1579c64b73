CREATE TABLE bids (auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING) LIKE bid_topic;
CREATE TABLE results (auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, channelId STRING) LIKE appended;

INSERT INTO results
SELECT CAST(auction AS STRING), auction, bidder, price, channel,
  CASE LOWER(channel)
    WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
    ELSE REGEXP_EXTRACT(url, '(?:&|^)channel_id=([^&]*)', 1)
  END
FROM bids
-- A filter on the new field would run the pattern twice.
WHERE POSITION('channel_id=' IN url) > 0 OR LOWER(channel) IN ('apple', 'google', 'facebook', 'baidu');
