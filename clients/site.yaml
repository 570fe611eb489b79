# A site's rules. Put this file in the site's folder as site.yaml, or name it with --rules. These are the defaults.

# The least protection with which this site takes part. docs/privacy.md explains each.
privacy:
  secure_aggregation: true  # false: also take part in unmasked studies, in which the coordinator sees this site's sums
  largest_epsilon: null  # for all that this site ever releases, over every study
  delta: 1.0e-5
  unit: utterance  # utterance, speaker or client
  shared_noise: true  # false: this site adds all the noise itself

# No weights or statistics of these modalities leave the site, whatever a study says. For example: [video]
never_share: []

# Whether the coordinator gets this site's scores and confusion counts for its report.
share_counts: true

# No sum holds fewer utterances of a class than this, nor does a difference of sums over folds, seeds or studies.
# Utterances that would break this stay out of the sums. The site's own model still learns from them.
fewest_utterances: 5

# Classes, files and hub models that the coordinator may name, beyond those that come with fl-aver.
# For example: [my_lab.branches.Prosody, /models/mobilenetv2.safetensors]
allow: []
