vars:
  image: localhost:5000/mxnet-training:1.9.1-cpu-py310
matrix:
  python: 3.10
  mxnet: 1.9.1
  instance-type: ml.c5.xlarge
  instances: [1, 2]
frameworks: [mxnet]
image:
  prebuilt: ${{ vars.image }}
requirements: [pytest]
env:
  AWS_EC2_METADATA_DISABLED: true
suites:
  training:
    run: >
      pytest --image ${{ cell.image }} --framework-version ${{ matrix.mxnet }}
      --instance-type ${{ matrix.instance-type }} --instance-count ${{ matrix.instances }}
    nodes: ${{ matrix.instances }}
    timeout: 15m
    network: false
