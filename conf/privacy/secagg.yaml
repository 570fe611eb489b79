# The server learns only sums. A sum needs 3 clients or more, and the answers of federation.quorum of them.
_target_: fl_aver.federation.protection.secure.SecureAggregation
