# The cases of payments.yaml. docs/reference/test-cases.md describes them.

cases:
  - name: a paid order is summed up and charged
    replies:
      - body: {id: cap-1}
    steps:
      - send:
          key: ann
          value:
            orderId: ord-1
            status: PAID
            customer: {country: fr}
            items:
              - {qty: 2, priceCents: 450}
      - expect:
          - output: {topic: orders.paid}
          - call:
              method: POST
              url: /orders/ord-1/capture
              body: {amountCents: 900}
          - output:
              topic: orders.charged
              key: ann
              value: {orderId: ord-1, country: FR, totalCents: 900, captureId: cap-1}

  - name: cancelled, empty and broken orders go no further
    stage: paid
    steps:
      - send:
          - value: {status: CANCELLED}
          - value: {status: PAID, items: []}
          - raw: '{"status": "PA'
      - expect:
          - filtered
          - dead_letter: {topic: orders.DLT, step: "steps[1].require"}
          - dead_letter: {step: from, raw: '{"status": "PA'}

  - name: a failed charge holds up its own customer only
    stage: charge
    replies:
      - {url: /ord-1/capture, status: 503, times: 3}
      - {body: {id: cap}, times: always}
    steps:
      - send: {key: ann, value: {orderId: ord-1, totalCents: 100}}
      - send: {key: ann, value: {orderId: ord-2, totalCents: 200}}
      - send: {key: bob, value: {orderId: ord-3, totalCents: 300}}
      - expect:
          - retry: {key: ann, tier: 1, attempt: 3}
          - held: {key: ann}
          - output: {key: bob}
      - wait: 2s
      - expect:
          - output: {value: {orderId: ord-1, totalCents: 100, captureId: cap}}
          - output: {value: {orderId: ord-2, totalCents: 200, captureId: cap}}

  - name: an order that cannot be charged is cancelled
    stage: charge
    replies:
      - {fail: timeout, times: always}
    steps:
      - send: {key: ann, value: {orderId: ord-1, totalCents: 100}}
      - wait: 2m
      - expect:
          - retry: {tier: 1}
          - retry: {tier: 2}
          - retry: {tier: 3}
          - dead_letter: {class: transient, attempt: 12}
          - compensation:
              topic: orders.cancel
              value: {orderId: ord-1, reason: timed out after 10s}

  - name: a declined card is not tried again
    stage: charge
    replies:
      - status: 402
    steps:
      - send: {key: ann, value: {orderId: ord-1, totalCents: 100}}
      - expect:
          - dead_letter: {class: invalid, message: "402"}

  - name: an order that comes twice is charged once
    stage: charge
    replies:
      - body: {id: cap-1}
    steps:
      - send: &order {key: ann, value: {orderId: ord-1, totalCents: 100}}
      - wait: 23h
      - send: *order
      - expect:
          - output
          - filtered
