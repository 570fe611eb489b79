import pytest

from fl_aver.errors import UserError
from fl_aver.federation.flower.records import fields_of
from fl_aver.tensors import load_tensors


def model(run):
    return [load_tensors(file)[0]["head.weight"].tobytes() for file in (run.folder / "model").glob("audio-*")]


def test_a_sites_control_variate_outlasts_the_site_and_a_lost_round(new_labs):
    study = "strategy=scaffold", "federation.rounds=3", "federation.quorum=1", "arms=[federated]"
    straight, broken, failed = new_labs(), new_labs(), []

    def fail_once(message, answer):
        reply = answer(message)
        if message.metadata.message_type == "train" and fields_of(message)["step"]["round"] == 2 and not failed:
            failed.append(reply.content["tensors"].pop("head.bias"))
        return reply

    straight.join("a"), straight.join("b"), broken.join("b")
    first = broken.join("a", meddle=fail_once)
    with pytest.raises(UserError, match="No quorum"):
        broken.run(*study)
    broken.nodes["a"].stop()
    first.result(60)
    broken.join("a")
    assert model(broken.run(*study)) == model(straight.run(*study)) != []


def test_a_site_takes_flowers_strategies_but_no_mod_that_it_has_not_allowed(labs):
    study = "strategy=flower", "strategy.name=FedYogi", "arms=[federated]", "federation.rounds=1"
    labs.join("a")
    with pytest.raises(UserError, match=r"federation\.mods='message_size_mod' is not part of fl-aver"):
        labs.run(*study, "federation.mods=[message_size_mod]")
    assert model(labs.run(*study, f"output_dir={labs.folder}/second"))
