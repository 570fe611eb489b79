from fl_aver.api import simulate
from tests.federation.protection.linear import LINEAR


def test_a_model_that_has_memorised_is_told_from_one_that_has_learnt_nothing(tiny_study):
    def auc(*overrides):
        few_speakers = ("dataset.speaker_count=4", "split=speaker_independent", "split.validation=0")
        # Labels at random can only be memorised.
        run = simulate(
            tiny_study("membership=true", "arms=[local]", "conditions.label_noise=0.67", *few_speakers, *overrides)
        )
        (row,) = run.summary["membership"]
        assert (row["arm"], row["branch"]) == ("local", "audio")
        return row["auc"]

    assert auc(LINEAR, "+audio.shrinkage=0.001") > 0.7
    assert 0.35 < auc("audio.lr=1e-9") < 0.65
