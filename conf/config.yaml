defaults:
  - _self_
  - dataset: demo
  - split: auto
  - partition: auto
  - audio: cnn
  - video: mobilenet
  - text: none
  - fusion: late
  - strategy: fedavg
  - privacy: none
  - runtime: inprocess
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

federation:
  clients: 3
  rounds: 8
  local_epochs: 1
  fraction: 1.0  # the share of the clients that train in a round
  quorum: 0.6  # the share of those whose answers a round needs
  timeout: 3600  # seconds to wait for an answer
  patience: 300  # seconds to wait for a lost quorum to come back
  upload: float32  # float32, float16 or int8
  dropout: 0.0  # the simulated chance that a client misses a round
  mods: []  # Flower client mods around each round's training

voting: mean  # mean, max or majority

stopping:
  rule: epochs  # epochs, validation_loss or accuracy
  patience: 5  # validation_loss: rounds without a new best
  accuracy: 0.9  # accuracy: the validation accuracy to stop at
  plateau_patience: null  # rounds without a new best after which the learning rate drops
  plateau_factor: 0.5

personalisation:
  private: []  # head, normalisation
  finetune_epochs: 0

conditions:
  label_noise: 0.0
  lacking: video
  lacking_clients: 0
  lacking_clips: 0.0
  faulty_clients: 0
  flip_labels: true
  update_scale: 1.0

arms: [local, federated, centralized]  # and others: each client is scored with a model that is trained without it
refit: false  # after the scores, train model/ on all recordings
init: null  # a saved model to start from
seeds: [0]
device: auto
threads: 1  # per client; it changes the last bits of a result, so every runtime honours it
embeddings: false  # draw each network's last hidden layer in the report
membership: false  # test whether the models give away which utterances they were trained on
tensorboard: false
output_dir: ???  # by default, a new folder under outputs/
cache_dir: ${default_cache_dir:}
cache_limit_gb: 50

hydra:
  output_subdir: null
  job:
    config:
      override_dirname:
        item_sep: " "
        exclude_keys: [output_dir, cache_dir, dataset.root]
