"""Privacy settings between real sites."""

import pytest

from fl_aver.deploy.terms import terms_of
from fl_aver.errors import UserError
from fl_aver.federation.flower.records import fields_of, unpack
from fl_aver.federation.privacy import Withheld
from fl_aver.results.folder import find_runs
from fl_aver.settings import plain

CLASSES = "dataset.emotions=[anger,fear,happiness,sadness]"


def test_a_site_declines_less_than_its_minimum_and_then_sends_only_masked_terms(labs):
    labs.join("a", privacy={"secure_aggregation": True}), labs.join("b"), labs.join("c")
    with pytest.raises(UserError, match="Site a does not take part: The site demands secure aggregation"):
        labs.run()
    run = labs.run("privacy=secagg", "arms=[federated]", "federation.rounds=1")
    assert run.counts.empty
    assert (run.folder / "model").exists()
    assert find_runs((labs.folder / "a" / "runs").iterdir())[0].score("federated") > 0
    names = {name for _, reply, _ in labs.sent if reply.has_content() for name in unpack(reply).tensors}
    assert names == {"key", "envelopes", "vector", "shares"}


def test_under_dp_a_site_tells_nothing_of_its_data_and_its_budget_lasts_over_studies(labs):
    pytest.importorskip("dp_accounting")
    study = "privacy=dp", "privacy.secure_aggregation=false", "arms=[federated]"
    first = labs.join("a", privacy={"largest_epsilon": 8})
    with pytest.raises(UserError, match=r"Set dataset\.emotions"):
        labs.run(*study)
    assert labs.run(*study, CLASSES).summary["privacy"]["epsilon"] == pytest.approx(8, rel=0.01)
    told = {key for _, reply, _ in labs.sent if reply.has_content() for key, value in fields_of(reply).items() if value}
    assert told == {"corpus", "branches", "name", "fingerprint", "trains", "complete"}

    first.result(30)
    labs.join("a", privacy={"largest_epsilon": 8})
    with pytest.raises(UserError, match="It allows 8 in all"):
        labs.run(*study, CLASSES, "seeds=[1]", f"output_dir={labs.folder}/second")


@pytest.mark.parametrize("minimum", [{"secure_aggregation": True}, {"largest_epsilon": 8}])
def test_the_minimum_also_holds_for_a_study_that_federates_nothing(labs, minimum):
    """Such a study would get the site's emotions and its exact confusion counts."""
    pytest.importorskip("dp_accounting")
    with pytest.raises(Withheld, match="The site demands"):
        labs.site("a", privacy=minimum).enrol(plain(terms_of(labs.study("arms=[local]"), None)))


def test_a_site_can_protect_whole_speakers(labs):
    pytest.importorskip("dp_accounting")
    study = labs.study("privacy=dp", "privacy.secure_aggregation=false", "privacy.unit=speaker")
    site = labs.site("a", privacy={"largest_epsilon": 8, "unit": "speaker"})
    assert site.enrol(plain(terms_of(study, ("anger", "happiness", "sadness"))))["branches"] == ["audio"]
