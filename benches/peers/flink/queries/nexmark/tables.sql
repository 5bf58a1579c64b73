-- Runs before each query. A query's own tables add to these only the fields that it needs.

SET 'table.exec.sink.upsert-materialize' = 'NONE';

CREATE TEMPORARY FUNCTION millis AS 'onceflow.bench.NexmarkFunctions$Millis';
CREATE TEMPORARY FUNCTION count_of_c AS 'onceflow.bench.NexmarkFunctions$CountOfC';
CREATE TEMPORARY FUNCTION label_of AS 'onceflow.bench.NexmarkFunctions$Label';

CREATE TABLE bid_topic WITH (
  'connector' = 'kafka',
  'topic' = '${BENCH_PREFIX}.bids',
  'format' = 'json',
  'scan.startup.mode' = 'earliest-offset',
  'properties.bootstrap.servers' = '${KAFKA_BROKERS}',
  'properties.group.id' = '${BENCH_GROUP}',
  'properties.isolation.level' = 'read_committed',
  'properties.max.poll.records' = '5000'
);
CREATE TABLE auction_topic WITH ('topic' = '${BENCH_PREFIX}.auctions') LIKE bid_topic;
CREATE TABLE person_topic WITH ('topic' = '${BENCH_PREFIX}.persons') LIKE bid_topic;

CREATE TABLE timed_bid_topic (
  ts TIMESTAMP_LTZ(3) METADATA FROM 'timestamp',
  WATERMARK FOR ts AS ts - INTERVAL '4' SECOND
) LIKE bid_topic;
CREATE TABLE timed_auction_topic WITH ('topic' = '${BENCH_PREFIX}.auctions') LIKE timed_bid_topic;
CREATE TABLE timed_person_topic WITH ('topic' = '${BENCH_PREFIX}.persons') LIKE timed_bid_topic;

-- An auction's event time is its end. None lasts as long as a second, which lets a join free its state that soon.
CREATE TABLE closing_auction_topic (
  id BIGINT,
  `dateTime` BIGINT,
  expires BIGINT,
  closes AS TO_TIMESTAMP_LTZ(expires, 3),
  WATERMARK FOR closes AS closes - INTERVAL '5' SECOND
) LIKE auction_topic;

CREATE TABLE target WITH (
  'topic' = '${BENCH_TARGET}',
  'value.format' = 'json',
  'value.json.encode.decimal-as-plain-number' = 'true',
  'value.fields-include' = 'EXCEPT_KEY',
  'sink.delivery-guarantee' = 'exactly-once',
  'sink.transactional-id-prefix' = '${BENCH_GROUP}',
  'properties.bootstrap.servers' = '${KAFKA_BROKERS}',
  -- The connector's default of an hour is more than a broker allows.
  'properties.transaction.timeout.ms' = '600000',
  'properties.compression.type' = 'lz4',
  'properties.batch.size' = '262144',
  'properties.linger.ms' = '100'
);
CREATE TABLE appended (k STRING) WITH ('connector' = 'kafka', 'key.format' = 'raw', 'key.fields' = 'k') LIKE target;
CREATE TABLE upserted WITH ('connector' = 'upsert-kafka', 'key.format' = 'json') LIKE target;
