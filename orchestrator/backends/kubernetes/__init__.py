"""Tasks as Kubernetes Jobs. It needs no controller, no volume and no bucket."""
