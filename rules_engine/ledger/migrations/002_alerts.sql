-- How far each destination has come with each alert. An alert with no row here has not been tried.
CREATE TABLE alert_deliveries (
    destination TEXT NOT NULL,  -- a digest, since the URL is a secret
    kind TEXT NOT NULL,
    cause TEXT NOT NULL,
    first_at DOUBLE PRECISION NOT NULL,  -- the alert's, which changes when it becomes news again
    ready_at DOUBLE PRECISION,  -- NULL once delivered
    tries BIGINT NOT NULL,
    error TEXT,
    PRIMARY KEY (destination, kind, cause)
);
