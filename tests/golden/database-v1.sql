CREATE TABLE IF NOT EXISTS "processed_events" (
  stage text NOT NULL,
  step text NOT NULL,
  id text NOT NULL,
  result jsonb,
  processed_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (stage, step, id)
);
ALTER TABLE "outbox"
  ADD COLUMN IF NOT EXISTS onceflow_seq bigint GENERATED ALWAYS AS IDENTITY,
  ADD COLUMN IF NOT EXISTS onceflow_created_at timestamptz NOT NULL DEFAULT now(),
  ADD COLUMN IF NOT EXISTS onceflow_relayed_at timestamptz;
CREATE INDEX IF NOT EXISTS "onceflow_outbox" ON "outbox" (onceflow_seq) WHERE onceflow_relayed_at IS NULL;
