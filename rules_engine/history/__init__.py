"""Past failures: reading them, replaying them through the policy, and reporting."""
