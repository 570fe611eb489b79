import pytest

from fl_aver.tensors import DamagedFile
from tests.federation.rig import Rig


@pytest.mark.parametrize("lines", [0, 1])
def test_a_history_that_lost_whole_rounds_is_damaged(tiny_study, lines):
    rig = Rig(tiny_study())
    store = rig.clients[0].store(rig.train())
    assert {record.round for record in store.history()} == {1, 2}
    path = store.folder / "history.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:lines]))
    with pytest.raises(DamagedFile):
        store.history()


def test_a_lost_private_head_is_not_replaced_by_an_untrained_one(tiny_study):
    rig = Rig(tiny_study("personalisation.private=[head]"))
    rig.clients[0].private_store(rig.train()).model.unlink()
    with pytest.raises(DamagedFile):
        rig.train()
