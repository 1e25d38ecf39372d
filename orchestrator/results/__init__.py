"""Statuses, the verdict, the merged JUnit report and the run's folder."""
