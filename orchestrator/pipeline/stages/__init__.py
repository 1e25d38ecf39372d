"""The stages of a run, in their order: locking, checking, recording, building, dispatch and reporting."""
