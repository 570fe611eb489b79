"""`runtime=loopback`: a deployment, rehearsed on one machine."""
