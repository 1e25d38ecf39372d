# Tests the Keras layers in examples/keras-backends on three releases of JAX. Run it with `nox -s matrix`.
name: keras-layers
matrix:
  python: [3.11, 3.12]
  accelerator: [cpu, cuda]
  jax: [0.6.2, 0.10, 0.12] # 0.12 needs Python 3.12, so one cell is infeasible
  exclude:
    - {python: 3.11, accelerator: cuda, jax: 0.12}
frameworks: [jax]
project: examples/keras-backends[test]
files:
  exclude: ["*", "!examples/keras-backends/pyproject.toml", "!examples/keras-backends/tests/**"]
env:
  KERAS_BACKEND: jax
rules:
  - when: {accelerator: cuda}
    optional: true
suites:
  layers:
    workdir: examples/keras-backends
    run: pytest
    timeout: 10m
