"""What people read: live progress, the closing grid and summary.md."""
