import torch

from fl_aver.overrides import load_study


def test_the_large_recipe_has_at_most_a_hundred_million_parameters():
    study = load_study(["experiment=best_large"])
    with torch.device("meta"):
        modules = [study.audio.front_end().encoder(False), study.audio.network(8, False)]
    modules += [study.video.front_end().encoder(False), study.video.network(8, False)]
    assert 49e6 < sum(tensor.numel() for module in modules for tensor in module.state_dict().values()) <= 100e6
    assert (study.fusion.rule, study.split) == ("product", load_study(["experiment=best"]).split)
