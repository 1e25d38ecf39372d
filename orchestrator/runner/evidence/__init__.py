"""What a task leaves behind, and how to read it. The runner and the host share this."""
