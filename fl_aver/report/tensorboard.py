"""A run's learning curves and test scores as TensorBoard events."""

import math
import shutil
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from fl_aver.results.run import CURVES, Run
from fl_aver.results.scores import METRICS, in_order


def write_events(run: Run) -> Path:
    """Writes `tensorboard/ARM/` in the run's folder, so that TensorBoard draws the arms in one chart."""
    folder = run.folder / "tensorboard"
    curves, scores = run.learning_curves, run.scores
    for arm in in_order([*curves["arm"], *scores["arm"]]):
        shutil.rmtree(folder / arm, ignore_errors=True)
        writer = EventFileWriter(str(folder / arm))
        for table, columns, prefix in ((curves, CURVES, ""), (scores, METRICS, "test_")):
            for row in table[table["arm"] == arm].to_dict("records"):
                known = (name for name in columns if not math.isnan(row[name]))
                values = [
                    Summary.Value(tag=f"{row['branch']}/{prefix}{name}", simple_value=row[name]) for name in known
                ]
                writer.add_event(Event(wall_time=time.time(), step=row.get("round", 0), summary=Summary(value=values)))
        writer.close()
    return folder
