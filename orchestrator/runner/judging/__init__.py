"""Decides what the evidence proves. It starts no process, and the runner and the host share it."""
