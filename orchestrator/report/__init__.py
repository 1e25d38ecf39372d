"""What people read: live progress, the causes of failures, the closing grid, summary.md and report.html."""
