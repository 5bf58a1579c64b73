-- What Flink runs in `join`. The tables name only the fields that the query needs.

CREATE TABLE orders (
  orderId STRING,
  customerId BIGINT,
  placedAt TIMESTAMP_LTZ(3) METADATA FROM 'timestamp',
  WATERMARK FOR placedAt AS placedAt - INTERVAL '0.001' SECOND
) WITH (
  'connector' = 'kafka',
  'topic' = '${BENCH_SOURCE}',
  'format' = 'json',
  'scan.startup.mode' = 'earliest-offset',
  'properties.bootstrap.servers' = '${KAFKA_BROKERS}',
  'properties.group.id' = '${BENCH_GROUP}',
  'properties.isolation.level' = 'read_committed',
  'properties.max.poll.records' = '5000'
);

CREATE TABLE payments (
  orderId STRING,
  paymentId STRING,
  paidAt TIMESTAMP_LTZ(3) METADATA FROM 'timestamp',
  WATERMARK FOR paidAt AS paidAt - INTERVAL '0.001' SECOND
) WITH (
  'connector' = 'kafka',
  'topic' = '${BENCH_PAYMENTS}',
  'format' = 'json',
  'scan.startup.mode' = 'earliest-offset',
  'properties.bootstrap.servers' = '${KAFKA_BROKERS}',
  'properties.group.id' = '${BENCH_GROUP}',
  'properties.isolation.level' = 'read_committed',
  'properties.max.poll.records' = '5000'
);

CREATE TABLE paid (
  orderId STRING,
  customerId BIGINT,
  paymentId STRING
) WITH (
  'connector' = 'kafka',
  'topic' = '${BENCH_TARGET}',
  'key.format' = 'raw',
  'key.fields' = 'orderId',
  'value.format' = 'json',
  'sink.delivery-guarantee' = 'exactly-once',
  'sink.transactional-id-prefix' = '${BENCH_GROUP}',
  'properties.bootstrap.servers' = '${KAFKA_BROKERS}',
  -- The connector's default of an hour is more than a broker allows.
  'properties.transaction.timeout.ms' = '600000',
  'properties.compression.type' = 'lz4',
  'properties.batch.size' = '262144',
  'properties.linger.ms' = '100'
);

INSERT INTO paid
SELECT o.orderId, o.customerId, p.paymentId
FROM orders o JOIN payments p
  ON o.orderId = p.orderId
  AND p.paidAt BETWEEN o.placedAt - INTERVAL '15' MINUTE AND o.placedAt + INTERVAL '15' MINUTE;
