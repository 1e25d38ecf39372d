"""The gate: whether runs show that an artifact may ship, and the evidence for it."""
