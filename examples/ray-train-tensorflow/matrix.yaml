matrix:
  python: 3.11
  ray: [2.49.2, 2.60.0]
  include:
    - {ray: 2.49.2, tensorflow: 2.19.1, tf-keras: 2.19.0}
    - {ray: 2.60.0, tensorflow: 2.21.0, tf-keras: 2.21.0}
frameworks:
  - ray: ray[train,data]
  - tensorflow
  - tf-keras
requirements: [pytest, "moto[server]"]
env:
  TF_USE_LEGACY_KERAS: 1
  RAY_TRAIN_V2_ENABLED: 0 # resume_from_checkpoint belongs to the first version of the API
  RAY_USAGE_STATS_ENABLED: 0
  AWS_ENDPOINT_URL: http://127.0.0.1:5555
  AWS_EC2_METADATA_DISABLED: true
  AWS_ACCESS_KEY_ID: unused
  AWS_SECRET_ACCESS_KEY: unused
  AWS_DEFAULT_REGION: us-east-1
suites:
  train:
    run: pytest
    network: false # a starting Ray asks cloud metadata addresses where it is
    resources: {cpu: 1.5, memory: 8Gi}
    services:
      s3: {run: moto_server --port 5555, port: 5555}
