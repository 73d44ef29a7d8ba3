"""The tape: one mechanism for rollout, injection, repair and verification."""
