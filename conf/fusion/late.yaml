_target_: fl_aver.training.decision.Fusion
rule: mean  # mean or product
weights:  # normalised over the modalities that an utterance has
  audio: 0.5
  video: 0.5
  text: 0.5
