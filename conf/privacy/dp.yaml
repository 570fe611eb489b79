# Differential privacy. The federated branches of one seed and fold share the budget.
_target_: fl_aver.federation.protection.differential.DifferentialPrivacy
epsilon: 8.0
delta: 1e-5
unit: utterance  # utterance, speaker or client
secure_aggregation: true  # needs 3 clients or more
shared_noise: true  # under secure aggregation, each client adds only its share of the noise
dropouts: 1  # the clients that a masked sum can do without; more of them mean more noise
clip: 0.3  # the greatest length of a unit's gradient; for a linear head, as a share of its features' length
head_rounds: 12  # the steps that a closed-form head takes instead
head_lr: 1.0  # the size of a linear head's steps
