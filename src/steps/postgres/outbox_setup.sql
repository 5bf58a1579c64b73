DO $do$
DECLARE
  outbox pg_class := (SELECT pg_class FROM pg_class WHERE oid = {table}::regclass);
  deleted_name name := {deleted};
  relay_name name := {relay};
  deleted text := format('%s.%I', outbox.relnamespace::regnamespace, deleted_name);
  relay text := format('%s.%I', outbox.relnamespace::regnamespace, relay_name);
  owner_name text := outbox.relowner::regrole;
  role_name text;
BEGIN
  -- Rows that were deleted before they were relayed, with each column as text.
  EXECUTE format('CREATE TABLE IF NOT EXISTS %s (onceflow_seq bigint PRIMARY KEY,
    onceflow_created_at timestamptz NOT NULL, onceflow_relayed_at timestamptz, fields jsonb NOT NULL)', deleted);
  -- The one stage that relays the table, and while it does so, the id of its topic of receipts.
  EXECUTE format('CREATE TABLE IF NOT EXISTS %s (only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    stage text NOT NULL, receipts text)', relay);

  -- It runs as the table's owner, so that the application needs no further privilege.
  EXECUTE format('CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET TimeZone = UTC AS %L', deleted, $body$
    BEGIN
      -- The relay holds the table's advisory lock. It inserts nothing, which spares most callers that look-up.
      IF EXISTS (SELECT FROM onceflow_old WHERE onceflow_created_at <> now()) THEN
        PERFORM FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
          AND classid = {lock_space} AND objid = TG_RELID AND objsubid = 2;
        IF FOUND THEN RETURN NULL; END IF;
      END IF;
      EXECUTE (SELECT format('INSERT INTO %I.%I SELECT onceflow_seq, onceflow_created_at, NULL,
            jsonb_object(%L, ARRAY[%s]) FROM onceflow_old WHERE onceflow_relayed_at IS NULL',
          TG_TABLE_SCHEMA, TG_ARGV[0], array_agg(attname), string_agg(format('%I::text', attname), ', '))
        FROM pg_attribute WHERE attrelid = TG_RELID AND attnum > 0 AND NOT attisdropped);
      RETURN NULL;
    END $body$);
  EXECUTE format('CREATE OR REPLACE TRIGGER onceflow_keep_deleted AFTER DELETE ON %s
    REFERENCING OLD TABLE AS onceflow_old EXECUTE FUNCTION %s(%L, %L)',
    outbox.oid::regclass, deleted, deleted_name, relay_name);

  EXECUTE format('REVOKE ALL ON FUNCTION %1$s() FROM PUBLIC; ALTER FUNCTION %1$s() OWNER TO %3$s;
    ALTER TABLE %1$s OWNER TO %3$s; ALTER TABLE %2$s OWNER TO %3$s', deleted, relay, owner_name);
  -- Whoever has the relay's privileges on the outbox gets them on these tables too.
  FOR role_name IN SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
    FROM aclexplode(outbox.relacl) GROUP BY grantee HAVING array_agg(privilege_type) @> '{SELECT,UPDATE,DELETE}'
  LOOP
    EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s, %s TO %s', deleted, relay, role_name);
  END LOOP;
END $do$;
