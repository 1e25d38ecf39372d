"""The back end that runs tasks as containers on a Docker engine."""
