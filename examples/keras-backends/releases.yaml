name: keras-releases
matrix:
  python: 3.11
  release: [0.0.1, dev]
project: .
requirements: [pytest, keras==3.15.1, jax==0.10.2]
env:
  KERAS_BACKEND: jax
rules:
  - when: {release: {not: dev}}
    project: releases/${{ matrix.release }} # for a published project: decoder-layers==${{ matrix.release }}
suites:
  save:
    run: pytest releases/test_saved_models.py::test_save
    artifacts: [models]
  load:
    run: pytest releases/test_saved_models.py::test_load
    needs: {suite: save, across: [release], from: older}
