_target_: fl_aver.federation.ray_runtime.RayRuntime
address: null  # HOST:PORT of a cluster's head; by default Ray starts on this machine
cpus_per_client: ${threads}
gpus_per_client: 0.25  # only where the device is cuda
