# These need no Kafka, database or payment service:
#
#   onceflow test examples/shop/topology.yaml

cases:
  - name: an order is reserved, charged and shipped, and its customer is told
    replies:
      - {count: 2} # reserve
      - {url: /orders/1/capture}
      - {rows: [{parcel: 77}]} # ship
      - {count: 1} # notify
    steps:
      - send: &order
          key: "1"
          value:
            orderId: 1
            customer: customer-1
            totalCents: 2100
            items: [{sku: tea, quantity: 2}, {sku: mug, quantity: 1}]
      - expect:
          - output: {topic: orders.placed}
          - output: {topic: orders.reserved}
          - output: {topic: orders.captured}
          - output: {topic: orders.closed}
          - output: {topic: notifications, key: customer-1, value: {orderId: 1, text: Parcel 77 is on its way.}}

  - name: stock is locked in the order of its names, and only once for an order that comes twice
    stage: reserve
    replies:
      - {ok: true}
    steps:
      - send: [*order, *order]
      - expect:
          - call: {params: [[mug, 1], [tea, 2], [1, tea, 2], [1, mug, 1]]}
          - output: {topic: orders.reserved}
          - output: {topic: orders.reserved}

  - name: out of stock is an answer, and nobody is charged
    replies:
      - {ok: false} # reserve
      - {count: 1} # notify
    steps:
      - send: *order
      - expect:
          - output: {topic: orders.placed}
          - output: {topic: orders.closed}
          - output: {topic: notifications, value: {orderId: 1, text: "Sorry, we are out of stock."}}

  - name: a payment that fails for a while is retried
    stage: charge
    replies:
      - {status: 503, times: 3}
      - {status: 200}
    steps:
      - send: *order
      - expect:
          - retry: {tier: 1}
      - wait: 1s
      - expect:
          - output: {topic: orders.captured}

  - name: a declined card cancels the order at once
    stage: charge
    replies:
      - {status: 402}
    steps:
      - send: *order
      - expect:
          - output: {topic: orders.cancelled}

  - name: a payment that finally fails is voided, and its stock released
    replies:
      - {url: /capture, fail: timeout, times: 9}
      - {url: /orders/1/void}
      - {ok: true, times: 3} # reserve, release and notify
    steps:
      - send: *order
      - wait: 10s
      - expect:
          - output: {topic: orders.placed}
          - output: {topic: orders.reserved}
          - dead_letter: {stage: charge, class: transient}
          - compensation: {topic: orders.cancelled}
          - output: {stage: release, topic: orders.closed}
          - output:
              topic: notifications
              value: {orderId: 1, text: "Your payment failed, and you have not been charged."}

  - name: while the database is down, orders wait
    stage: reserve
    replies:
      - {fail: refused, times: 30}
      - {ok: true}
    steps:
      - send: *order
      - wait: 29s
      - expect: outage
      - wait: 1s
      - expect:
          - output: {topic: orders.reserved}
