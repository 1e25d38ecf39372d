"""mlmatrix: test ML code across framework versions, Python versions and accelerators."""

__version__ = "0.1.0"
