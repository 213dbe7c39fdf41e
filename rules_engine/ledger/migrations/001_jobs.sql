-- Times are seconds since 1970. `detail` columns hold JSON.

CREATE TABLE jobs (
    number {serial},
    job_id TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    touched_at DOUBLE PRECISION,  -- NULL once pruned
    lease_until DOUBLE PRECISION,
    detail BYTEA NOT NULL
);
CREATE INDEX jobs_by_state ON jobs (state, touched_at);
CREATE INDEX jobs_by_lease ON jobs (lease_until) WHERE lease_until IS NOT NULL;

-- A job's story. The id is the job's number followed by the record's, so a story is one range of ids.
CREATE TABLE records (
    id {key},
    at DOUBLE PRECISION NOT NULL,
    kind TEXT NOT NULL,
    detail BYTEA NOT NULL,
    message BYTEA  -- as it arrived
);
-- postgresql: ALTER TABLE records ALTER COLUMN message SET STORAGE EXTERNAL;

-- Retries and endings, under the id of the record that ordered them. A row is pending while it has a `ready_at`.
CREATE TABLE outbox (
    id {key},
    lane BIGINT NOT NULL,
    attempt BIGINT NOT NULL,
    source BIGINT,  -- the record that holds the payload
    ready_at DOUBLE PRECISION,
    deadline DOUBLE PRECISION,
    expires DOUBLE PRECISION,
    tries BIGINT NOT NULL DEFAULT 0,
    progress BIGINT NOT NULL DEFAULT 0,
    error TEXT,
    sent_at DOUBLE PRECISION,
    outcome TEXT,
    outcome_at DOUBLE PRECISION,
    detail BYTEA NOT NULL
);
CREATE INDEX outbox_pending ON outbox (lane, ready_at) WHERE ready_at IS NOT NULL;
CREATE INDEX outbox_deadlines ON outbox (lane, deadline) WHERE ready_at IS NOT NULL AND deadline IS NOT NULL;
CREATE INDEX outbox_expiring ON outbox (expires) WHERE ready_at IS NOT NULL AND expires IS NOT NULL;
CREATE INDEX outbox_sent ON outbox (lane, sent_at) WHERE sent_at IS NOT NULL;
CREATE INDEX outbox_failed ON outbox (lane, sent_at) WHERE outcome = 'failed';

-- The orders of one rule for one queue. Holding one lane never slows another.
CREATE TABLE lanes (
    id {key},
    adapter TEXT NOT NULL,
    queue TEXT NOT NULL,
    rule TEXT NOT NULL,  -- empty for endings, which nothing holds
    breaker BYTEA,  -- JSON; NULL if it has never opened
    blocked_until DOUBLE PRECISION NOT NULL DEFAULT 0,
    error TEXT
);
CREATE INDEX lanes_with_breakers ON lanes (id) WHERE breaker IS NOT NULL;

CREATE TABLE rates (
    rule TEXT PRIMARY KEY,
    next_at DOUBLE PRECISION NOT NULL DEFAULT 0,
    per_second DOUBLE PRECISION  -- set by a person; otherwise the rule says
);

CREATE TABLE holds (
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    reason TEXT NOT NULL,
    author TEXT NOT NULL,
    since DOUBLE PRECISION NOT NULL,
    until DOUBLE PRECISION,  -- in the past once lifted
    lifted_by TEXT,
    id {serial}
);

CREATE TABLE rejects (
    id {serial},
    digest BYTEA NOT NULL UNIQUE,
    at DOUBLE PRECISION NOT NULL,
    reason TEXT NOT NULL,
    job_id TEXT,
    redriven_at DOUBLE PRECISION,  -- set until a daemon has read it again
    message BYTEA NOT NULL
);
CREATE INDEX rejects_redriven ON rejects (id) WHERE redriven_at IS NOT NULL;
CREATE INDEX rejects_by_job ON rejects (job_id) WHERE job_id IS NOT NULL;

-- Hourly counts, so that summaries never read the records.
CREATE TABLE tallies (
    hour BIGINT NOT NULL,
    kind TEXT NOT NULL,
    rule TEXT NOT NULL,
    queue TEXT NOT NULL,
    cause TEXT NOT NULL,
    attempt BIGINT NOT NULL,
    count BIGINT NOT NULL,
    seconds DOUBLE PRECISION NOT NULL,
    first_at DOUBLE PRECISION NOT NULL,
    last_at DOUBLE PRECISION NOT NULL,
    example BIGINT,  -- the latest record
    worker TEXT,
    PRIMARY KEY (hour, kind, rule, queue, cause, attempt)
);

-- One row for each cause. It is its own outbox: it waits to be sent while it has a `ready_at`.
CREATE TABLE alerts (
    kind TEXT NOT NULL,
    cause TEXT NOT NULL,
    message TEXT NOT NULL,
    job_id TEXT,
    count BIGINT NOT NULL,
    first_at DOUBLE PRECISION NOT NULL,
    last_at DOUBLE PRECISION NOT NULL,
    ready_at DOUBLE PRECISION,
    PRIMARY KEY (kind, cause)
);

CREATE TABLE engines (
    id TEXT PRIMARY KEY,
    seen_at DOUBLE PRECISION NOT NULL,
    detail BYTEA NOT NULL
);

CREATE TABLE notes (
    name TEXT PRIMARY KEY,
    value BYTEA NOT NULL
);
