matrix:
  include:
    - {python: 3.7, lightning: 0.8.5, torch: 1.5.1}
    - {python: 3.8, lightning: 0.8.5, torch: 1.6.0}
    - {python: 3.11, lightning: latest, torch: 2.13.0}
frameworks:
  - torch
  - lightning: pytorch-lightning
requirements: [pytest, tensorboard, comet-ml, mlflow, wandb]
accelerators:
  cpu: {index: null} # torch from the default index. Without this line it is the small build from PyTorch's own
env:
  COMET_DISABLE_AUTO_LOGGING: 1
  MLFLOW_DISABLE_TELEMETRY: true
  WANDB_ERROR_REPORTING: false
rules:
  - when: {lightning: "<1"}
    requirements: [neptune-client, test-tube, matplotlib]
    resolve: {exclude-newer: 2020-07-11, build: "*"} # many packages had no wheel then
  - when: {torch: 1.6}
    resolve: {exclude-newer: 2020-08-01}
suites:
  legacy:
    when: {lightning: "<1"}
    run: pytest tests/legacy --capture=sys # this wandb takes over the file descriptors of the output
    network: false
  current:
    when: {lightning: ">=2"}
    run: pytest tests/current
    network: false
