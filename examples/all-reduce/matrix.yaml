matrix:
  python: 3.11
  jax: [0.6.2, 0.10.2]
frameworks: [jax]
requirements: [pytest]
suites:
  all-reduce:
    run: pytest --capture=no
    nodes: 2
    network: false
    timeout: 5m
kubernetes:
  pod: # lets a host use a GPU node's CPUs, so that a cluster with one node of each kind has room on both
    tolerations: [{key: nvidia.com/gpu, operator: Exists}]
