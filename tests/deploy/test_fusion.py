import pytest

from fl_aver.inference.predictor import load_model
from fl_aver.results.folder import read_run
from tests.tiny import WITH_VIDEO


@pytest.mark.parametrize(
    ("mode", "shared"), [("federated", {"audio", "video", "middle", "early"}), ("frozen", {"audio"})]
)
def test_sites_train_fusion_networks_and_share_only_those_that_read_shared_branches(labs, mode, shared):
    sites = [labs.join(name) for name in "ab"]
    fusions = ("fusion=all", "fusion.early_width=64", "federation.rounds=1", "arms=[federated]")
    run = labs.run(*WITH_VIDEO, f"video.mode={mode}", *fusions)
    for site in sites:
        site.result(60)
    assert set(load_model(run.folder).bundle.branches) == set(run.rounds["branch"]) == shared
    (own,) = (labs.folder / "a" / "runs").glob("study-*")
    assert read_run(own).branches == ["audio", "video", "late", "middle", "early", "fused"]
