import numpy as np

from fl_aver.results.folder import find_runs
from fl_aver.tensors import load_tensors


def heads(folder):
    return [load_tensors(file)[0]["head.weight"] for file in (folder / "model").glob("audio-*.safetensors")]


def test_a_site_that_joins_later_starts_from_the_coordinators_model(labs):
    study = "dataset.emotions=[anger,happiness,sadness]", "federation.rounds=1"
    first = labs.join("a")
    earlier = labs.run(*study, "arms=[federated]")
    first.result(30)
    labs.join("a"), labs.join("b")
    # The local arm, which the coordinator takes no part in, and a rate that leaves the start as it is.
    run = labs.run(
        *study, "arms=[local]", "audio.lr=1e-12", f"init={earlier.folder}", f"output_dir={labs.folder}/later"
    )
    (own,) = find_runs((labs.folder / "b/runs").iterdir())
    np.testing.assert_allclose(heads(own.folder)[0], heads(earlier.folder)[0], atol=1e-6)
    for each in (run, own):
        assert any("started from a saved model" in caveat for caveat in each.protocol["caveats"])
    assert str(labs.folder) not in str(own.config.get("init"))
