"""Tasks, their order, infrastructure retries and resuming: written once, above the back ends."""
