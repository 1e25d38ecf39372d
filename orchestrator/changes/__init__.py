"""What tests depend on, and which of them a change reaches."""
