"""Where tasks run. Each back end implements `protocol.Backend`, and knows nothing of retries or results."""
