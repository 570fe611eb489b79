import numpy as np
import pytest
from flwr.app import Message

from fl_aver.deploy import coordinator, study_grid
from fl_aver.errors import UserError
from fl_aver.federation.flower.records import fields_of, pack, unpack
from fl_aver.results.folder import find_runs
from fl_aver.tensors import load_tensors

QUICK = ("arms=[federated]", "federation.rounds=3")


class Unplugged(BaseException):
    pass


def round_of(message):
    return fields_of(message)["step"]["round"] if message.metadata.message_type == "train" else None


def leaving_in(number):
    def meddle(message, answer):
        if round_of(message) == number:
            raise Unplugged
        return answer(message)

    return meddle


def takers(run):
    return run.rounds[~run.rounds["left_out"]].groupby("round")["client"].agg("".join).to_dict()


def trainings_by(labs, site):
    return sum(name == site and reply.metadata.message_type == "train" for name, reply, _ in labs.sent)


def test_nan_and_misshapen_updates_are_left_out(labs, capsys):
    spoil = {1: lambda array: np.full_like(array, np.nan), 2: lambda array: array[:1]}

    def meddle(message, answer):
        reply = answer(message)
        if (number := round_of(message)) not in spoil:
            return reply
        fields, tensors = unpack(reply)
        return Message(pack(fields, tensors | {"head.bias": spoil[number](tensors["head.bias"])}), reply_to=message)

    labs.join("a"), labs.join("b"), labs.join("c", meddle=meddle)
    run = labs.run(*QUICK)
    assert takers(run) == {1: "ab", 2: "ab", 3: "abc"}
    assert "Some rounds went on without c" in (run.folder / "report.html").read_text()
    told = capsys.readouterr().err
    assert "client c: its 'head.bias' is not finite" in told
    assert "client c: its 'head.bias' is float32[1]" in told
    (file,) = (run.folder / "model").glob("*.safetensors")
    assert all(np.isfinite(array).all() for array in load_tensors(file)[0].values())


def test_a_study_goes_on_without_a_site_and_completes_it_later(labs):
    labs.join("a"), labs.join("b"), labs.join("c", meddle=leaving_in(2))
    run = labs.run(*QUICK)
    assert takers(run) == {1: "abc", 2: "ab", 3: "ab"}
    assert run.clients == ["a", "b"]
    assert "No report came from c" in (run.folder / "report.html").read_text()

    with pytest.MonkeyPatch.context() as upgrade, pytest.raises(UserError, match=r"\bc did not connect"):
        upgrade.setattr(study_grid, "VERSION", "a later one")
        labs.run(*QUICK, "federation.patience=0.1", f"output_dir={labs.folder}/upgraded")

    labs.join("c")
    assert labs.run(*QUICK).clients == ["a", "b", "c"]
    assert trainings_by(labs, "a") == 3


def test_a_site_that_missed_the_final_model_is_sent_it_again(labs):
    missed = []

    def meddle(message, answer):
        if message.metadata.message_type == "train.finish" and not missed:
            missed.append(message)
            return Message(pack({}), reply_to=message)
        return answer(message)

    labs.join("a", meddle=meddle)
    assert labs.run(*QUICK).clients == ["a"]
    assert missed
    assert find_runs((labs.folder / "a" / "runs").iterdir())[0].arms == ["federated"]


def test_without_a_quorum_a_study_stops_and_later_goes_on_from_there(labs, monkeypatch):
    labs.join("a"), labs.join("b", meddle=leaving_in(3)), labs.join("c", meddle=leaving_in(3))
    with pytest.raises(
        UserError, match=r"No quorum .* 1 of 3 .*client b: it is not connected.* Finished rounds are kept"
    ):
        labs.run(*QUICK, "federation.patience=2")

    # Site c stays down, and the study still finds its rounds.
    monkeypatch.setattr(coordinator, "_RECONNECT_SECONDS", 1)
    labs.join("b")
    assert takers(labs.run(*QUICK)) == {1: "abc", 2: "abc", 3: "ab"}
    assert trainings_by(labs, "b") == 3


def test_a_site_that_never_comes_is_named(labs):
    labs.invitations["a"] = labs.federation.invite("a")
    with pytest.raises(UserError, match=r"a did not connect within federation\.patience=0\.1 seconds"):
        labs.run("federation.patience=0.1")


def test_a_site_cannot_take_anothers_name_or_spoil_the_report(labs):
    def meddle(message, answer):
        lies = {"name": "a", "scores": [{"seed": 0, "arm": "local", "branch": "fused", "uar": -1}]}
        fields, tensors = unpack(answer(message))
        return Message(pack({key: lies.get(key, value) for key, value in fields.items()}, tensors), reply_to=message)

    labs.join("a"), labs.join("b", meddle=meddle)
    run = labs.run(*QUICK)
    assert takers(run)[1] == "ab"
    assert run.clients == ["a"]


def test_a_revoked_site_is_called_so_and_the_others_are_sent_home(labs):
    def meddle(message, answer):
        if round_of(message) == 2:
            labs.federation.revoke("c")
        return answer(message)

    ended = [labs.join("a"), labs.join("b"), labs.join("c", meddle=meddle)]
    caveats = " ".join(labs.run(*QUICK).protocol["caveats"])
    assert "Revoked during the study: c. What they had sent is in the model" in caveats
    assert "again" not in caveats
    assert [site.result(30) for site in ended[:2]] == [None, None]
