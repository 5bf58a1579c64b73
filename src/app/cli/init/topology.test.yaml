# `onceflow test topology.yaml` runs these, with no broker.

cases:
  - name: a paid order is summed up
    steps:
      - send:
          key: ann
          value:
            orderId: ord-1
            status: PAID
            items:
              - {qty: 2, priceCents: 450}
              - {qty: 1, priceCents: 2900}
      - expect:
          - output:
              topic: orders.paid
              key: ann
              value: {orderId: ord-1, totalCents: 3800}

  - name: a cancelled order is dropped
    steps:
      - send: {value: {orderId: ord-2, status: CANCELLED}}
      - expect:
          - filtered

  - name: an order with no items is a dead letter
    steps:
      - send: {value: {orderId: ord-3, status: PAID, items: []}}
      - expect:
          - dead_letter: {topic: orders.DLT, class: invalid}
