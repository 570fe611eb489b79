# AVER's dense head on an ImageNet MobileNetV2.
_target_: fl_aver.branches.mobilenet.MobileNet
mode: frozen  # frozen: each client keeps its own head. federated: the head and the trainable blocks are averaged
trainable_blocks: 0  # of 7; only with mode=federated
weights: timm/mobilenetv2_100.ra_in1k  # a model on the Hugging Face hub, or a local safetensors file
lr: 1e-4
batch_size: 32
optimizer: adam
weight_decay: 0.0
