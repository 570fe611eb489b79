# A linear head on any speech encoder of transformers: wav2vec 2.0, HuBERT, WavLM, Whisper. See docs/encoders.md.
_target_: fl_aver.branches.hub.HubAudio
weights: openai/whisper-base  # a model on the Hugging Face hub, or its folder
layers: null  # the layers to read, from 1, as in [4,6]; by default the middle one
cached_layers: null  # how many layers are run and cached, for any later choice among them; by default all
reads: outputs  # or units: the hidden units of each layer's feed-forward block
pooling: [mean, deviation]  # over time; also trend
precision: auto  # bfloat16 on a CPU that offers it; or float32, which a GPU always uses
voice_detector: true  # false finds the speech by its loudness alone
copies: 0  # perturbed copies of each take to train on
tune: none  # top trains the last layers that are run, and lora adapters in them
tuned_layers: 2
rank: 8  # of the adapters
solver: closed_form  # or descent. Under tune, the head starts from the closed form, or from zero
# For closed_form:
group: 1024  # features per discriminant; a message grows in proportion
shrinkage: 0.3
temperature: 4.0
familiar: 2.5  # input further from the training data than this, whose own mean is 1, gets less confidence
# For descent, and for fine-tuning:
lr: null  # by default 0.01; under tune=top 5e-5, and under tune=lora 1e-3
optimizer: null  # by default sgd; under tune, adamw
batch_size: 32
weight_decay: 0.0
