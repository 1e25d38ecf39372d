"""What one run takes from earlier ones: where to resume, what failed, what passed, and how long it took."""
