"""Where tasks run. Each back end implements `protocol.Executor`, and knows nothing of retries or results."""
