"""The back end that runs tasks as processes on this machine."""
