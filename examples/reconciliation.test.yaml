# The cases of reconciliation.yaml. docs/reference/test-cases.md describes them.

cases:
  - name: a paid order settles at once, and is never cancelled
    steps:
      - send: &order {key: ann, value: {orderId: o-1, amount: 30, at: "2026-01-01T00:00:00Z"}}
      - expect: nothing
      - wait: 5m
      - send: &payment
          topic: payments
          value: {orderId: o-1, amount: 30, status: CAPTURED, paidAt: "2026-01-01T00:05:00Z"}
      - expect:
          - output: {topic: orders.settled, key: o-1}
      - wait: 1h
      - expect: nothing

  - name: a payment of another amount is a mismatch
    steps:
      - send:
          - *order
          - {topic: payments, value: {orderId: o-1, amount: 3, status: CAPTURED, paidAt: "2026-01-01T00:00:00Z"}}
      - expect:
          - output: {topic: orders.mismatch, key: o-1}

  - name: an order whose payment was declined is cancelled, with no further input
    steps:
      - send:
          - *order
          - {topic: payments, value: {orderId: o-1, amount: 30, status: DECLINED, paidAt: "2026-01-01T00:00:00Z"}}
      - expect: [filtered]
      - wait: 15m
      - expect: nothing
      - wait: 2m
      - expect:
          - output: {topic: orders.cancel, key: o-1}

  - name: no order is cancelled while its payment lies unread
    steps:
      - pause: {topic: payments}
      - send: *order
      - wait: 5m
      - send: *payment
      - wait: 1h
      - expect: nothing
      - resume: {topic: payments}
      - expect:
          - output: {topic: orders.settled, key: o-1}

  - name: a payment with no order is an orphan, and a broken one is a dead letter of its own topic
    start: 2026-01-01T00:05:00Z
    steps:
      - send: [*payment, {topic: payments, raw: not JSON}]
      - expect:
          - dead_letter: {topic: payments.DLT, raw: not JSON}
      - wait: 2m
      - expect:
          - output: {topic: payments.orphan, key: o-1}
