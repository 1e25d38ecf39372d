import os

import jax
import numpy as np


def test_each_host_gets_the_sum_over_all_hosts():
    hosts, rank = int(os.environ["JAX_NUM_PROCESSES"]), int(os.environ["JAX_PROCESS_ID"])
    jax.distributed.initialize(num_processes=hosts, process_id=rank)  # it reads JAX_COORDINATOR_ADDRESS itself
    total = jax.pmap(lambda mine: jax.lax.psum(mine, "hosts"), "hosts")(np.float32([10**rank]))
    print("on", os.environ.get("MLMATRIX_NODE"), "the sum is", total)
    assert (jax.process_count(), jax.local_device_count()) == (2, 1)
    assert np.asarray(total.addressable_data(0)).ravel().tolist() == [11]
