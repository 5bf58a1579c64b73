# An order's way from the order service's database to its customer. README.md walks through it.

name: shop
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
databases:
  shop: ${DATABASE_URL:-postgres://shop@localhost/shop}
topics:
  defaults:
    partitions: 3
stages:
  # Every event that the order service has committed, once.
  relay:
    from:
      outbox:
        table: outbox
    to: orders.placed

  # All of an order's items, or none. Out of stock is an answer, not an error.
  reserve:
    from:
      topic: orders.placed
      event_id: value.orderId
    steps:
      - postgres:
          once: true
          statements:
            - sql: UPDATE stock SET available = available - $2 WHERE sku = $1 AND available >= $2
              for_each: value.items.sortBy(i, i.sku) # locks that are taken in one order cannot deadlock
              params: [item.sku, item.quantity]
              expect_rows: 1
            - sql: INSERT INTO reservations (order_id, sku, quantity) VALUES ($1, $2, $3)
              for_each: value.items
              params: [value.orderId, item.sku, item.quantity]
          on_unmet: result
          into: reservation
      - set:
          status: 'reservation.ok ? "reserved" : "refused"'
      - headers: # the outbox's, which describe the first event only
          id: null
          type: null
          aggregatetype: null
    to:
      - topic: orders.reserved
        when: reservation.ok
      - topic: orders.closed
    on_error:
      retry: [1s, 1m]

  charge:
    from:
      topic: orders.reserved
      event_id: value.orderId # so every call for one order has the same Idempotency-Key
    steps:
      - http:
          url: ${PAYMENTS_URL}/orders/{value.orderId}/capture
          body:
            amountCents: value.totalCents
          accept: 402 # a declined card is an answer too
          into: payment
      - set:
          status: 'payment.status == 402 ? "declined" : "paid"'
    to:
      - topic: orders.captured
        when: value.status == "paid"
      - topic: orders.cancelled
    on_error:
      retry: [1s, 3s] # short, for the walk-through
      compensate:
        topic: orders.cancelled
        when: true # whatever has gone wrong, the stock must come back

  ship:
    from:
      topic: orders.captured
      event_id: value.orderId
    steps:
      - postgres:
          once: true # a repeat gets the first parcel's number
          statements:
            - sql: INSERT INTO shipments (order_id) VALUES ($1) RETURNING parcel
              params: [value.orderId]
          into: shipment
      - set:
          status: '"shipped"'
          parcel: shipment.rows[0].parcel
    to: orders.closed
    on_error:
      retry: [1s, 1m]

  # Undoes `charge` and `reserve`. A capture that timed out may have taken the money, so the payment is voided.
  release:
    from:
      topic: orders.cancelled
      event_id: value.orderId
    steps:
      - http:
          url: ${PAYMENTS_URL}/orders/{value.orderId}/void
          method: POST
      - postgres:
          once: true
          statements:
            - sql: |-
                WITH released AS (DELETE FROM reservations WHERE order_id = $1 AND sku = $2 RETURNING quantity)
                UPDATE stock SET available = available + quantity FROM released WHERE sku = $2
              for_each: value.items.sortBy(i, i.sku)
              params: [value.orderId, item.sku]
              expect_rows: 1
      - set:
          status: '"compensated"'
    to: orders.closed
    on_error:
      retry: [1s, 1m, 1h]

  notify:
    from: orders.closed
    steps:
      - postgres: # with `once` left out, each record takes effect once
          statements:
            - sql: UPDATE orders SET status = $2 WHERE id = $1
              params: [value.orderId, value.status]
              expect_rows: 1
      - key: value.customer
      - map:
          orderId: value.orderId
          text: |-
            value.status == "shipped" ? "Parcel " + string(value.parcel) + " is on its way." :
            value.status == "refused" ? "Sorry, we are out of stock." :
            "Your payment failed, and you have not been charged."
    to: notifications
    on_error:
      retry: [1s, 1m]
