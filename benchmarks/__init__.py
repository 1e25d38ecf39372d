"""mlmatrix beside what people do today. Run it with `nox -s benchmark`; docs/performance.md has the method."""
