"""The commands. `main` declares them, and imports each one's module only when it runs, so that `list` starts fast."""
