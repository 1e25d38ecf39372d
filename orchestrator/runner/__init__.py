"""Runs inside a cell: checks the environment, runs the suite, judges it and leaves the evidence.

Standard library only, Python 3.7 and up, relative imports only: the folder is copied into each environment under
another name. The host imports the same readers and the same judge.
"""
