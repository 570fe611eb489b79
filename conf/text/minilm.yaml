# Dense layers on a frozen MiniLM sentence encoder, for English.
_target_: fl_aver.branches.minilm.MiniLm
weights: sentence-transformers/all-MiniLM-L6-v2  # a model on the Hugging Face hub, or its folder
tokenizer: ${.weights}  # the same, or a tokenizer.json
recogniser: openai/whisper-base  # transcribes recordings that have no text, on this machine; null for never
language: en  # the language that the recogniser listens for
hidden: 256
balance: 0.25  # 0 weighs every text alike, 1 every class
lr: 3e-4
batch_size: 128
optimizer: nadam
weight_decay: 0.05
