matrix:
  python: 3.11
  keras: [3.8.0, 3.15.1]
  backend: [jax, tensorflow, torch]
  include: # each back end is a package of its own
    - {backend: jax, keras: 3.8.0, jax: 0.5.3} # this Keras cannot fit a model on JAX 0.6
    - {backend: jax, keras: 3.15.1, jax: 0.10.2}
    - {backend: tensorflow, keras: 3.8.0, tensorflow: 2.19.1}
    - {backend: tensorflow, keras: 3.15.1, tensorflow: 2.21.0}
    - {backend: torch, torch: 2.13.0}
frameworks: [keras, jax, tensorflow, torch]
project: .[test]
accelerators:
  cpu: {index: null} # torch from the default index. Without this line it is the small build from PyTorch's own
env:
  KERAS_BACKEND: ${{ matrix.backend }}
suites:
  layers:
    run: pytest
  upstream: # a module of Keras's own tests, which newer wheels ship
    when: {keras: ">=3.15"}
    run: pytest --pyargs keras.src.layers.core.dense_test -k "not sparse" # those need TensorFlow on any back end
  train:
    when: {backend: [jax, tensorflow]}
    run: pytest tests/test_training.py
    artifacts: [models]
  load:
    when: {backend: [jax, tensorflow]}
    run: pytest tests/test_loading.py
    needs: {suite: train, across: [keras, backend]}
compare:
  - {value: "*", suite: train, rtol: 1e-4, atol: 1e-5, against: {keras: 3.8.0, backend: jax}}
gate:
  waivers:
    - value: penalized loss
      when: {keras: 3.15.1}
      reason: Keras now divides an activity penalty by the batch size
      until: 2030-01-01
    - test: "*test_a_whole_model_loads*"
      from: {keras: 3.15.1}
      when: {keras: 3.8.0}
      reason: the older Keras does not know the newer one's options
      until: 2030-01-01
