"""The loops of `rules-engine run`: intake, dispatch, leases, alerts."""
