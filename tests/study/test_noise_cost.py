import pytest

from fl_aver.api import REPORT, read_run, simulate
from fl_aver.study import noise_cost

pytest.importorskip("dp_accounting")


@pytest.fixture
def failing(tiny_study, monkeypatch):
    """A private study whose second run, without noise, raises this."""

    def study(error):
        def run_study(_):
            raise error

        monkeypatch.setattr(noise_cost, "run_study", run_study)
        return tiny_study("privacy=dp_1", "arms=[federated]")

    return study


@pytest.mark.parametrize("error", [OSError("No space left on device"), RuntimeError("out of memory")])
def test_a_private_run_gets_its_report_though_the_run_without_noise_fails(failing, error):
    run = read_run(simulate(failing(error)).folder)
    assert "without_noise" not in run.summary
    assert str(error) in run.summary["without_noise_failure"]
    assert str(error) in (run.folder / REPORT).read_text(encoding="utf-8")


def test_and_though_it_is_interrupted(failing):
    study = failing(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        simulate(study)
    assert "does not tell the cost of the noise" in (study.output_dir / REPORT).read_text(encoding="utf-8")
