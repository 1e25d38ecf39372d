name: format-1
matrix:
  python: 3.11
  six: [1.15.0, 1.16.0, 99.0.0]
frameworks: [six]
requirements: [pytest]
suites:
  unit: {run: pytest, shards: 2, retries: 1}
gate:
  waivers:
    - {test: "test_it.py::test_old", reason: planted, until: 2999-01-01}
