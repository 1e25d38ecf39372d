"""Runs a task's services, checks and commands inside the cell, and records what happens."""
