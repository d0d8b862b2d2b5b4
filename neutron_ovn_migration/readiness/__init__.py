"""The readiness rule, the engine that runs it, and delivery."""
