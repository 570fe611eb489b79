import pytest

from fl_aver.federation import link
from fl_aver.federation.protection import releases


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(link, "RETRY_SECONDS", 0.01)


@pytest.fixture
def no_noise(monkeypatch):
    monkeypatch.setattr(releases, "secure_normal", lambda shape: 0)
