"""Rule-driven retries for job queues."""
