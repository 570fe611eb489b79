"""Tiny models of each family, built from their configs and saved as a user would save them."""

import json
from functools import cache

import pytest
import timm
import torch
import transformers as hf
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 24}
WAVES = SIZES | {"conv_dim": (8,) * 3, "conv_kernel": (20, 8, 4), "conv_stride": (20, 4, 4)}
WAVES |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
WHISPER = {"d_model": 16, "encoder_layers": 3, "decoder_layers": 1, "num_mel_bins": 128, "encoder_ffn_dim": 24}
WHISPER |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "decoder_ffn_dim": 8}
WORDS = "[UNK] [CLS] [SEP] i am so very glad happy sad angry what a this is you".split()  # noqa: SIM905
TEXT = SIZES | {"vocab_size": len(WORDS), "max_position_embeddings": 40}
CONFIGS = {
    "wav2vec2": lambda: hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**WAVES)),
    "hubert": lambda: hf.HubertModel(hf.HubertConfig(**WAVES, do_stable_layer_norm=True, feat_extract_norm="layer")),
    "wavlm": lambda: hf.WavLMModel(hf.WavLMConfig(**WAVES)),
    "whisper": lambda: hf.WhisperForConditionalGeneration(hf.WhisperConfig(**WHISPER)),
    "vit": lambda: hf.ViTForImageClassification(hf.ViTConfig(**SIZES, image_size=32, patch_size=8)),
    "dinov2": lambda: hf.Dinov2Model(hf.Dinov2Config(**SIZES, image_size=64, patch_size=8)),
    "resnet": lambda: hf.ResNetModel(hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 12, 16], depths=[1, 3, 1])),
    "bert": lambda: hf.BertForMaskedLM(hf.BertConfig(**TEXT)),
    "roberta": lambda: hf.RobertaModel(hf.RobertaConfig(**TEXT)),
    "mpnet": lambda: hf.MPNetModel(hf.MPNetConfig(**TEXT, initializer_range=0.3)),
}


def save_processor(family, folder):
    if family == "whisper":
        hf.WhisperFeatureExtractor(feature_size=128).save_pretrained(folder)
    elif family in ("wav2vec2", "hubert", "wavlm"):
        hf.Wav2Vec2FeatureExtractor(do_normalize=family != "wavlm").save_pretrained(folder)
    elif family in ("vit", "dinov2", "resnet"):
        hf.ViTImageProcessor(size={"height": 32, "width": 32}, image_mean=[0.3, 0.4, 0.6]).save_pretrained(folder)
    else:
        tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "[UNK]"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
        tokenizer.save(str(folder / "tokenizer.json"))


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    @cache
    def folder_of(family):
        folder = tmp_path_factory.mktemp(family)
        torch.manual_seed(0)
        if family.startswith("test_"):
            model = timm.create_model(family)
            save_file(model.state_dict(), folder / "model.safetensors")
            (folder / "config.json").write_text(
                json.dumps({"architecture": family, "pretrained_cfg": model.pretrained_cfg})
            )
        else:
            CONFIGS[family]().save_pretrained(folder)
            save_processor(family, folder)
        return folder

    return folder_of


@pytest.fixture(scope="session")
def branch_of(tiny_model):
    from fl_aver.branches.hub import HubAudio, HubText, HubVideo

    def branch(family, **fields):
        kind = HubVideo
        if family in ("wav2vec2", "hubert", "wavlm", "whisper"):
            kind = HubAudio
        elif family in ("bert", "roberta", "mpnet"):
            kind = HubText
        return kind(**{"weights": str(tiny_model(family)), "precision": "float32"} | fields)

    return branch
