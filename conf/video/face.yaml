# A linear head on aligned faces, seen through the early blocks of an ImageNet MobileNetV2.
_target_: fl_aver.branches.face.Face
mode: federated  # federated: the head and the trainable blocks are shared. frozen: each client keeps its own head
trainable_blocks: 0  # up to 2; only with mode=federated and solver=descent
weights: timm/mobilenetv2_100.ra_in1k  # a model on the Hugging Face hub, or a local safetensors file
finder:
  _target_: fl_aver.features.face_finder.HaarCascade
tracking: true  # match the face from frame to frame; false asks the finder in every frame
levelling: true  # bring each clip's face to one brightness and contrast
copies: 1  # perturbed copies of each take to train on
solver: closed_form  # closed_form: two rounds of summed statistics. descent: rounds of gradient descent
# For closed_form:
group: 384  # features per discriminant; a message grows in proportion
shrinkage: 0.1
temperature: 2.2
familiar: 2.5  # input further from the training data than this, whose own mean is 1, gets less confidence
# For descent, and for fine-tuning:
lr: 0.003
batch_size: 32
optimizer: sgd
weight_decay: 0.0
