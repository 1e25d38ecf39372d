"""The work of each command, with no printing and no exit codes. `orchestrator.api` calls these."""
