"""Virtual environments, for tasks that run outside a container."""
