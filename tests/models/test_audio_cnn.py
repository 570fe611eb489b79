import torch

from fl_aver.models.audio_cnn import AudioCnnNetwork


def test_has_the_papers_parameters():
    network = AudioCnnNetwork(6)
    assert sum(parameter.numel() for parameter in network.parameters()) == 6_103_046
    assert network(torch.zeros(2, 128, 170, dtype=torch.uint8)).shape == (2, 6)
