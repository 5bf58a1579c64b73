name: t
kafka: {brokers: ["${BROKERS:-kafka:9092}"], properties: {sasl.password: "${SET}"}, producer: {linger.ms: 5}}
schema_registry: {url: "http://registry:8081", username: u, password: p}
admin: {listen: "127.0.0.1:9500"}
topics:
  defaults: {partitions: 12, replication: 3}
  out: {config: {cleanup.policy: compact}}
stages:
  a: {from: {topics: [in, more], start: "2026-03-01T10:00:00Z", on_gap: skip}, to: mid, workers: 2, group: g}
  b: {from: mid, to: [{topic: big, when: "true"}, out], commit: {interval: 1s, max_records: 10, max_bytes: 1MiB}}
---
name: t
stages:
  s:
    from: {topic: in, event_id: value.orderId, key_format: text}
    steps:
      - let: &names {order: value.orderId}
      - set: {customer.tier: '"gold"', 'items[0].n': [1, 2]}
      - remove: ["items[*].note", "**.email"]
      - emit: {topic: seen, value: *names, when: "true"}
      - explode: value.items
      - key: value.sku
      - headers: {order: order}
      - tombstone: >-
          key ==
          "d"
      - require: {that: "true", message: m} # a comment
    to: {topic: out, format: text}
---
name: t
stages:
  s:
    from: in
    concurrency: 4
    steps:
      - dedupe: {id: key, for: 24h}
      - http: {url: "http://pay/{key}?a={value.status}", body: value, accept: 409, into: r, timeout: 1s, max_reply: 1KiB}
    to: out
    on_error:
      attempts: 2
      backoff: {first: 10ms, max: 1s}
      retry: [10s, {delay: 2m, topic: later}]
      retry_rate: 100/s
      max_held: 5
      breaker: {share: 50%, min_keys: 2}
      dead_letter: {envelope: json, then: hold_key, max_replays: 2, limit: {share: 10%, window: 1m, min_records: 5}}
      compensate: {topic: undo, value: {why: error.message}}
---
name: t
tables: {users: people}
stages:
  s:
    from: in
    steps:
      - lookup: {table: users, key: key, into: user}
      - aggregate:
          time: meta.timestamp
          window: {hopping: {size: 1m, every: 20s}}
          grace: 10s
          idle: 30s
          max_ahead: 1h
          late: late
          fields: {n: count(), top: max(size(value))}
      - set: {minute: window.start}
    to: out
---
name: t
databases: {main: {url: "postgres://shop@db/shop?sslmode=require", connections: 2}}
stages:
  relay: {from: {outbox: {table: public.outbox, columns: {id: id}}}}
  s:
    from: {topic: in, event_id: key}
    steps:
      - postgres:
          once: true
          statements:
            - {sql: "UPDATE stock SET n = n - $1 -- '$2'", for_each: value.items, params: [item.qty], expect_rows: 1}
          into: taken
    to: out
---
name: t
stores: {large: {url: "s3://scans/values", region: eu-west-1}}
stages:
  a: {from: in, to: {topic: stored, claim_check: {store: large, above: 1KiB}}}
  b: {from: {topic: stored, claim_check: large}, to: out}
---
name: t
stages:
  s:
    from: {topic: in, format: avro, schema: order.avsc}
    steps: [map: {orderId: value.orderId}]
    to: {topic: out, format: protobuf, schema: paid.proto, register: true, unknown_fields: drop}
---
name: t
x-stage: &stage {from: "${NO:-${NONE:-in}}", workers: 2}
define:
  cents: value.qty * value.price
  large: cents > 100 && !has(value.test)
  checks: [filter: large, steps: marks]
  marks: [set: {cents: cents}, headers: {large: string(large)}]
stages:
  a: {<<: *stage, steps: [steps: checks], to: [{topic: out, when: large}]}
  b: {<<: [*stage], from: other, steps: [steps: marks, http: "http://a/{cents}"], to: out}
---
name: t
include: [shared/money.yaml, ./shared/money.yaml]
stages:
  s: {from: in, steps: [steps: priced], to: [{topic: out, when: isLarge}]}
