-- Prints the books, and fails unless they balance. psql reads the payment service's ledger from standard input.

CREATE TEMPORARY TABLE ledger (order_id bigint, cents integer);
\copy ledger FROM pstdin CSV

CREATE TEMPORARY VIEW accounts AS
SELECT status, total_cents,
  (SELECT count(*) FROM ledger WHERE order_id = id AND cents > 0) AS charges,
  (SELECT coalesce(sum(cents), 0) FROM ledger WHERE order_id = id) AS paid_cents,
  (SELECT count(*) FROM shipments WHERE order_id = id) AS parcels,
  EXISTS (SELECT FROM reservations WHERE order_id = id) AS has_stock
FROM orders;

CREATE TEMPORARY VIEW shelves AS
SELECT sku, received, available, (SELECT coalesce(sum(quantity), 0) FROM reservations WHERE sku = stock.sku) AS reserved
FROM stock;

\pset footer off
SELECT status, count(*) AS orders, sum(charges) AS charges, sum(paid_cents) AS paid_cents, sum(parcels) AS parcels
FROM accounts GROUP BY status ORDER BY status DESC;
SELECT * FROM shelves ORDER BY sku;

DO $$ BEGIN
  ASSERT (SELECT bool_and(available + reserved = received) FROM shelves), 'stock was made or lost';
  ASSERT (SELECT bool_and(charges <= 1) FROM accounts), 'an order was charged twice';
  ASSERT (SELECT bool_and(CASE
    WHEN status = 'shipped' THEN paid_cents = total_cents AND parcels = 1 AND has_stock
    ELSE status IN ('refused', 'compensated') AND paid_cents = 0 AND parcels = 0 AND NOT has_stock
  END) FROM accounts), 'an order is half done';
END $$;
\echo The books balance.
