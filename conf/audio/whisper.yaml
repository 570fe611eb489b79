# A linear head on the first layers of Whisper's encoder.
_target_: fl_aver.branches.whisper.Whisper
size: base  # tiny, base or small
weights: null  # by default openai/whisper-SIZE; or another model on the Hugging Face hub, or a local safetensors file
layers: 3  # the encoder layers that are run
pooled_layers: 2  # how many of the last of those the head reads
voice_detector: true  # false finds the speech by its loudness alone, as for laughs or cries without words
copies: 2  # perturbed copies of each take to train on
precision: auto  # 8-bit integers on a CPU; or float32, which a GPU always uses
solver: closed_form  # closed_form: two rounds of summed statistics. descent: rounds of gradient descent
# For closed_form:
group: 1024  # features per discriminant; a message grows in proportion
shrinkage: 0.3
temperature: 4.0
familiar: 2.5  # input further from the training data than this, whose own mean is 1, gets less confidence
# For descent, and for fine-tuning:
lr: 0.01
batch_size: 32
optimizer: sgd
weight_decay: 0.0
