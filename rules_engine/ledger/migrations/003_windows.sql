-- The windows that a daemon was last started with, and what is known of each besides its runs.
CREATE TABLE windows (
    name TEXT PRIMARY KEY,
    detail BYTEA NOT NULL
);

CREATE TABLE window_runs (
    window_name TEXT NOT NULL,
    run TEXT NOT NULL,
    opens DOUBLE PRECISION NOT NULL,
    live BIGINT NOT NULL,  -- 1 while it may still alert, hold up another run or change a job
    detail BYTEA NOT NULL,
    PRIMARY KEY (window_name, run)
);
CREATE INDEX window_runs_live ON window_runs (window_name) WHERE live = 1;

-- Each job as its run last saw it. Where `jobs` differs, something other than an event has changed the job.
CREATE TABLE window_jobs (
    job_id TEXT PRIMARY KEY,
    window_name TEXT NOT NULL,
    run TEXT NOT NULL,
    type TEXT NOT NULL,
    state TEXT NOT NULL,
    held_by TEXT,  -- why it last waited at its gate
    seen_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX window_jobs_unfinished ON window_jobs (window_name, run) WHERE state <> 'completed';
