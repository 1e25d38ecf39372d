matrix:
  - python: [3.9]
    tensorflow: 2.11.0
    extension: 2.11.0.1.17.0
  - python: [3.10, 3.11] # the extension has no wheel for 3.11
    tensorflow: 2.14.0
    extension: 2.14.0.1.20.0
  - python: [3.10] # this installs, since nothing in the extension's metadata ties it to one TensorFlow
    tensorflow: 2.15.1
    extension: 2.14.0.1.20.0
frameworks:
  - tensorflow
  - extension: sagemaker-tensorflow
requirements: [pytest, numpy<2]
rules:
  - when: {tensorflow: 2.15}
    optional: true
suites:
  pipes:
    run: pytest
    network: false
