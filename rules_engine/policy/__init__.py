"""Every decision the engine takes, as functions of a job, an event and the time. No I/O."""
