# MMER's CNN and bidirectional LSTM on sequences of grey face crops.
_target_: fl_aver.branches.fer_lstm.FerLstm
mode: frozen  # frozen: each client trains and keeps its own network. federated: the whole network is averaged
trainable_blocks: 0  # not used: no layer is pretrained, so all are trained
size: 48  # 48, 96 or 192 pixels
length: 3  # crops in a sequence
sequences: 4  # the most sequences, without a crop in common, that are taken from one clip
cropped: false  # true takes each picture whole, for a corpus of ready crops such as CK+48
augmentation: transforms  # transforms, dagan or none
dagan_epochs: 10
lr: 1e-3
batch_size: 32
optimizer: nadam
weight_decay: 0.05
