"""The whole AVER study around the plain Flower app: features from the media, then three arms.

It is written with care rather than naively: features are computed once, and the video heads of the local arm serve the
federated arm too. Arguments: the job's folder, with takes.json in it, and the CPUs that a client gets.
"""

import copy
import json
import sys
from pathlib import Path

import av
import numpy as np
import timm
import torch
from torch import nn

from scripts.benchmarking import flower_app, plain
from scripts.benchmarking.job import Job

RATE = 22050


def spectrograms(path: str) -> np.ndarray:
    resampler = av.AudioResampler("flt", "mono", RATE)
    with av.open(path) as container:
        frames = [part for frame in [*container.decode(audio=0), None] for part in resampler.resample(frame)]
    sound = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    segments = [sound[start : start + RATE] for start in range(0, max(len(sound) - int(0.7 * RATE), 0) + 1, RATE // 2)]
    filled = torch.from_numpy(np.stack([np.pad(s, (0, RATE - len(s)), "symmetric") for s in segments]))
    spectra = torch.stft(filled, 256, 128, window=torch.hann_window(256), center=False, return_complex=True)
    decibels = 20 * (spectra[:, :128, :170].abs() / 64).clamp(min=1e-6).log10()
    return ((decibels + 110) * 255 / 100).clamp(0, 255).round().byte().numpy()


@torch.no_grad()
def feature_maps(path: str, backbone: nn.Module) -> np.ndarray:
    pictures: list[np.ndarray] = []
    with av.open(path) as container:
        for frame in container.decode(video=0):
            if frame.time >= 0.32 * len(pictures):
                pictures.append(frame.to_ndarray(width=224, height=224, format="rgb24"))
    mean, deviation = (torch.tensor(backbone.pretrained_cfg[key]) for key in ("mean", "std"))
    batch = (torch.from_numpy(np.stack(pictures)) / 255 - mean) / deviation
    return backbone.forward_features(batch.permute(0, 3, 1, 2)).numpy()


def fit(job: Job, client: int | None, modality: str, start: nn.Module) -> nn.Module:
    network, batches = copy.deepcopy(start), plain.loader(job, client, modality)
    for _ in range(job.rounds):
        plain.train(job, network, batches, modality)
    return network


def fused(job: Job, client: int | None, audio: nn.Module, video: nn.Module) -> tuple[np.ndarray, np.ndarray]:
    heard, labels = plain.predict(job, audio, client)
    return heard + plain.predict(job, video, client, "video")[0], labels


def main(job: Job, cpus: float) -> None:
    backbone = timm.create_model("mobilenetv2_100.ra_in1k", pretrained=True).eval()
    for subset, takes in json.loads(Path(job.folder, "takes.json").read_text()).items():
        job.store("audio", subset, [(client, label, spectrograms(path)) for client, label, path, _ in takes])
        job.store("video", subset, [(client, label, feature_maps(path, backbone)) for client, label, _, path in takes])

    torch.manual_seed(0)
    audio, video = plain.new_network(job), plain.new_network(job, "video")
    heads = [fit(job, client, "video", video) for client in range(job.clients)]
    for client, head in enumerate(heads):
        plain.report(*fused(job, client, fit(job, client, "audio", audio), head))
    plain.report(*fused(job, None, fit(job, None, "audio", audio), fit(job, None, "video", video)))
    shared = flower_app.federate(job, cpus)
    results = [fused(job, client, shared, head) for client, head in enumerate(heads)]
    plain.report(*map(np.concatenate, zip(*results, strict=True)))


if __name__ == "__main__":
    main(Job.read(sys.argv[1]), float(sys.argv[2]))
