-- The transaction of ../../topologies/postgres.yaml, in the same three round trips.
\set id random(1000000000000000000, 9000000000000000000)
\set customer random(0, :customers - 1)
\set cents random(99, 150000)
\startpipeline
BEGIN;
INSERT INTO processed_events (stage, step, id) VALUES ('pgbench-1.paid', 'postgres', :id)
    ON CONFLICT (stage, step, id) DO NOTHING;
\endpipeline
UPDATE accounts SET orders = orders + 1, cents = cents + :cents WHERE id = :customer;
COMMIT;
