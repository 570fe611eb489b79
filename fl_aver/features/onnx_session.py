"""Opens ONNX graphs, for the voice detector and for exported models."""

import os

# Its official builds report to Microsoft unless this is set before they load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

# Windows ignores the variable.
onnxruntime.disable_telemetry_events()


def open_session(graph: bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Recordings differ in length, and planning the memory anew for each length costs more than it saves.
    options.enable_mem_pattern = False
    # Errors arrive as exceptions, so only a fatal one is logged too.
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
