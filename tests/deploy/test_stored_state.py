"""format_1/ was written by fl-aver 0.1.0, and every later version must open it. Its private keys were taken out.

The site has finished a study at epsilon 4, and has answered the first round of the job in job.json. That answer, in
the safetensors file, is two made-up numbers.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from fl_aver.deploy.rules import read_rules
from fl_aver.federation.job import Job
from fl_aver.federation.privacy import Withheld
from fl_aver.federation.protection.ledger import Ledger
from fl_aver.federation.protection.minimum import Safeguards
from fl_aver.federation.transport.credentials import Invitation, new_key
from fl_aver.federation.transport.registry import Registry


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "stored")


@pytest.fixture
def job(stored):
    """Sites store no jobs. This one only leads to its account in the ledger."""
    fields = json.loads((stored / "job.json").read_bytes())
    del fields["training"]["proximal"]
    return Job(**fields)


def test_a_federation_keeps_its_members_and_an_invitation_its_coordinator(stored):
    federation, file = Registry(stored / "federation"), stored / "lab-a.invitation.json"
    assert federation.key_of("lab-a") == (stored / "federation/sites/lab-a.pem").read_bytes()
    file.write_text(json.dumps(json.loads(file.read_bytes()) | {"key": new_key()}))
    old, new = Invitation.read(file), federation.invite("lab-b")
    assert (old.site, old.address, old.certificate) == ("lab-a", new.address, new.certificate)
    assert list(federation.sites()) == ["lab-a", "lab-b"]


def test_a_ledger_keeps_its_charges_its_last_answer_and_its_sums(stored, job):
    def release(question):
        return ledger.release("gradient", question, 0.03125, 1.0, lambda: {"sum": np.zeros(2)})

    ledger = Ledger(stored / "site/privacy", job)
    assert release("round 1")["sum"].tolist() == [1.5, -2]
    assert ledger.spent() == pytest.approx((0.03125, 0.88675), abs=1e-5)
    assert release("round 2")["sum"].tolist() == [0, 0]
    assert ledger.spent() == pytest.approx((0.0625, 0.91800), abs=1e-5)
    assert ledger.fellows("gradient", "round 1") == [2, 3, 4]


def test_what_a_site_has_spent_still_counts_against_its_rules(stored, job):
    pytest.importorskip("dp_accounting")
    rules = stored / "site/site.yaml"
    Safeguards(read_rules(rules).privacy, stored / "site/privacy").admit([job])
    rules.write_text(rules.read_text().replace("8", "4.5"))
    with pytest.raises(Withheld, match=r"has spent 4\.08 "):
        Safeguards(read_rules(rules).privacy, stored / "site/privacy").admit([job])
