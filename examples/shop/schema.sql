-- The shop's tables. `run --create-topics` adds onceflow's table of marks, and its columns to the outbox.

CREATE TABLE stock (
  sku text PRIMARY KEY,
  price_cents integer NOT NULL,
  received integer NOT NULL,
  available integer NOT NULL CHECK (available >= 0)
);

INSERT INTO stock VALUES ('tea', 450, 1000, 1000), ('mug', 1200, 1000, 1000), ('kettle', 3900, 8, 8);

CREATE TABLE orders (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  customer text NOT NULL,
  total_cents integer NOT NULL,
  status text NOT NULL DEFAULT 'placed'
);

CREATE TABLE reservations (
  order_id bigint REFERENCES orders,
  sku text REFERENCES stock,
  quantity integer NOT NULL CHECK (quantity > 0),
  PRIMARY KEY (order_id, sku)
);

CREATE TABLE shipments (
  parcel bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  order_id bigint NOT NULL UNIQUE REFERENCES orders
);

-- With Debezium's columns.
CREATE TABLE outbox (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
  aggregatetype text NOT NULL,
  aggregateid text NOT NULL,
  type text NOT NULL,
  payload jsonb
);

-- The order service: an order and its event commit together. `basket` is such as {"tea": 2, "mug": 1}.
CREATE FUNCTION place_order(customer text, basket jsonb) RETURNS bigint LANGUAGE sql AS $$
  WITH items AS (
    SELECT key AS sku, value::integer AS quantity FROM jsonb_each_text(basket)
  ), placed AS (
    INSERT INTO orders (customer, total_cents)
    SELECT customer, sum(quantity * price_cents) FROM items JOIN stock USING (sku)
    RETURNING *
  )
  INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
  SELECT 'order', id, 'OrderPlaced', jsonb_build_object(
    'orderId', id, 'customer', customer, 'totalCents', total_cents, 'items', (SELECT jsonb_agg(items) FROM items))
  FROM placed
  RETURNING aggregateid::bigint
$$;

-- Some customers for the walk-through. Every fifth wants one of the few kettles.
CREATE PROCEDURE place_orders(how_many integer) LANGUAGE sql AS $$
  SELECT place_order('customer-' || n % 20, jsonb_strip_nulls(jsonb_build_object(
    'tea', 1 + n % 3, 'mug', nullif(n % 2, 0), 'kettle', CASE WHEN n % 5 = 0 THEN 1 END)))
  FROM generate_series(1, how_many) n
$$;
