# The transport of a real federation and one process per client, with TLS and authentication, on this machine.
_target_: fl_aver.federation.deployment.loopback.Loopback
