"""The JSON from which report.html draws itself. Each part has a limit, so the page's size is bounded."""
