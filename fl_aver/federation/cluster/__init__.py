"""`runtime=ray`: work on the nodes of a cluster, which share no disk with the driver, where the study runs."""
