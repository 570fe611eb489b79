import asyncio
import shutil
import subprocess
import sys
import threading
from http.client import HTTPConnection

import numpy as np
import pytest
from fastapi import HTTPException

from fl_aver.errors import UserError
from fl_aver.features.media import BufferedRecording, FileRecording
from fl_aver.inference.predictor import load_model
from fl_aver.live.app import Worker
from fl_aver.live.capture import Capture
from fl_aver.live.guard import LARGEST_UPLOAD
from fl_aver.live.reading import Moment, Words, hear, read
from fl_aver.live.server import listening
from tests.clips import tone
from tests.live.captures import RATE, capture, still, voice
from tests.portrait import NOSE, portrait

FACE = portrait()
WALL = np.full_like(FACE, 128)


def reading(server, *parts, **more):
    return server.post("/api/reading", json=capture(*parts, **more)).raise_for_status().json()


def test_a_reading_is_the_models_own_prediction(server, model):
    pictures = [still(portrait(turned=5), 0, has_face=True), still(FACE, 0.32)]
    answer = reading(server, voice(), pictures, words={"text": "what a lovely day"})
    sent = Capture(**capture(voice(), pictures))
    recording = BufferedRecording(sent.samples(), RATE, [(p.time, p.rgb()) for p in sent.pictures], "what a lovely day")
    assert answer["modalities"] == ["audio", "video", "text"]
    assert answer["probabilities"] == pytest.approx(load_model(model).predict(recording).probabilities, abs=1e-5)
    left, top, width, height = np.multiply(answer["face"], 2 * FACE.shape[1::-1])
    assert (left + width / 2, top + height / 2, width) == pytest.approx((*NOSE, height), abs=25)


def test_silence_and_an_empty_room_give_no_guess(server):
    answer = reading(server, np.zeros(RATE), [still(WALL)])
    assert (answer["emotion"], answer["probabilities"], answer["face"]) == (None, {}, None)
    assert (answer["no_signal"]["audio"], answer["no_signal"]["video"]) == ("silence", "no face was found")


def test_one_missed_face_is_bridged_but_a_person_who_left_is_not_read(server):
    pictures = [still(FACE, 0, has_face=True), still(WALL, 0.32), still(WALL, 0.64)]
    assert reading(server, (), pictures[:2])["modalities"] == ["video"]
    assert reading(server, (), pictures)["modalities"] == []


@pytest.mark.parametrize(
    ("before", "speech", "after", "stage", "heard"),
    [
        (2.6, 0.4, 0, "running", False),
        (0, 0.4, 2.6, "running", False),
        (1, 0.4, 1.6, "running", True),
        (1.8, 1.2, 0, "running", True),
        (2.6, 0.4, 0, "whole", True),
        (1.8, 1.2, 0, "starting", False),
    ],
)
def test_a_scrap_of_speech_at_either_edge_is_not_read_but_a_word_is(server, before, speech, after, stage, heard):
    sound = np.pad(tone(speech), (round(before * RATE), round(after * RATE)))
    sound += np.random.default_rng(0).normal(0, 1e-4, len(sound))
    assert ("audio" in reading(server, sound, stage=stage)["modalities"]) == heard


def test_an_enrolled_person_is_read_as_the_model_reads_them(server, model):
    clips = [capture(voice(hertz), stage="whole") for hertz in (120, 300, 900)]
    recordings = [Capture(**clip).recording() for clip in clips]
    predictor = load_model(model)
    personal = predictor.enrolled(predictor.read(one, {"text": "none"})[0] for one in recordings)
    person = server.post("/api/enrolment", json=clips).raise_for_status().json()
    assert person["offsets"] == {"audio": pytest.approx(personal.enrolment.offsets["audio"], abs=1e-5)}
    assert person["summary"] == personal.enrolment.summary

    person["offsets"]["audio"] = [0, 50, 0]
    own, other = (
        reading(server, voice(), person=person, model=id) for id in (server.get("/api/model").json()["id"], "")
    )
    assert own["probabilities"][predictor.classes[1]] < 1e-3 < other["probabilities"][predictor.classes[1]]
    assert "at least 3 clips" in server.post("/api/enrolment", json=clips[:2]).json()["detail"]


def test_what_training_would_leave_out_is_not_saved(server):
    first = server.post("/api/samples", json=capture(voice(), speaker="Ann", emotion="anger")).json()
    for path in ("/api/samples/check", "/api/samples"):
        again = server.post(path, json=capture(voice(), speaker="Bo", emotion="fear"))
        assert "already saved, as Ann · anger" in again.json()["detail"]
        nobody = server.post(path, json=capture(np.zeros(RATE), [still(WALL)], speaker="Bo", emotion="fear"))
        assert "no voice and no face" in nobody.json()["detail"]
    assert server.get("/api/samples").json() == [first]


def test_a_model_that_crops_faces_itself_also_stops_when_the_person_has_left(tmp_path):
    pytest.importorskip("onnxruntime")
    from tests.inference.untrained import export_untrained

    predictor = load_model(export_untrained(tmp_path, "experiment=best", "audio=none"))
    pictures = [still(FACE, 0, has_face=True), still(WALL, 0.32), still(WALL, 0.64)]
    assert read(predictor, Moment(**capture((), pictures[:2])))["modalities"] == ["video"]
    assert read(predictor, Moment(**capture((), pictures)))["no_signal"] == {"video": "no face was found"}


def test_loud_hiss_never_reaches_speech_recognition(model, tmp_path):
    pytest.importorskip("transformers")
    manifest = shutil.copytree(model / "model", tmp_path / "model") / "model.json"
    manifest.write_text(manifest.read_text().replace('"recogniser": null', '"recogniser": "./absent"'))
    hiss = capture(np.random.default_rng(0).normal(0, 0.1, 2 * RATE))
    assert hear(load_model(manifest), Capture(**hiss)) == Words(why_none="only a steady noise")


def test_a_model_without_a_recogniser_says_so(server):
    words = server.post("/api/words", json=capture(voice())).json()
    assert reading(server, voice(), words=words)["no_signal"]["text"] == "this model recognises no speech"


def test_speech_is_recognised_apart_from_the_readings(model, shared_data, tmp_path):
    pytest.importorskip("transformers")
    manifest = shutil.copytree(model / "model", tmp_path / "model") / "model.json"
    manifest.write_text(manifest.read_text().replace('"recogniser": null', '"recogniser": "openai/whisper-tiny"'))
    predictor = load_model(manifest)
    speech = capture(FileRecording(shared_data / "ravdess/Actor_01/01-01-01-01-01-01-01.mp4").sound(RATE))
    assert read(predictor, Moment(**speech))["modalities"] == ["audio"]
    words = hear(predictor, Capture(**speech))
    assert "talking by the door" in words.text
    assert read(predictor, Moment(**speech, words=words))["modalities"] == ["audio", "text"]
    assert hear(predictor, Capture(**capture(np.zeros(RATE)))) == Words(why_none="silence")


def test_a_job_that_finds_the_worker_busy_is_dropped():
    async def scenario():
        worker, release, done = Worker(), threading.Event(), []
        first = asyncio.create_task(worker.run(release.wait))
        await asyncio.sleep(0)
        try:
            with pytest.raises(HTTPException, match="dropped"):
                await asyncio.wait_for(worker.run(lambda: done.append("second")), 5)
        finally:
            release.set()
        await first
        await worker.run(lambda: done.append("third"))
        return done

    assert asyncio.run(scenario()) == ["third"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"rate": 1}, "rate"),
        ({"rate": RATE, "sound": ["AA=="]}, "16-bit"),
        (capture(np.zeros(10 * RATE)), "9 seconds"),
        (capture((), [still(WALL, 1), still(WALL, 0)]), "time order"),
        (capture((), [still(WALL, kind="PNG")]), "not a readable JPEG"),
        (capture((), [{"time": 0, "jpeg": still(FACE)["jpeg"][:4000]}]), "not a readable JPEG"),
        (capture((), [still(np.zeros((16, 2000, 3), np.uint8))]), "960 pixels"),
    ],
)
def test_a_bad_capture_gets_its_reason(server, body, message):
    for path in ("/api/reading", "/api/samples"):
        response = server.post(path, json={**body, "speaker": "Ann", "emotion": "anger"})
        assert response.is_client_error and message in response.json()["detail"]
    assert server.get("/api/samples").json() == []


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "video"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_other_sites_can_neither_read_nor_save_nor_delete(server, headers):
    body = capture(voice(), speaker="Ann", emotion="anger")
    sample = server.post("/api/samples", json=body).json()
    file = f"/api/samples/{sample['name']}"
    for method, path in (("GET", "/"), ("GET", "/api/samples"), ("GET", file), ("DELETE", file)):
        assert server.request(method, path, headers=headers).status_code == 403
    assert server.post("/api/samples", json={**body, "sound": ["AAA="]}, headers=headers).status_code == 403
    assert server.get("/api/samples").json() == [sample]


def test_no_websocket_is_opened(server):
    handshake = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    headers = {**handshake, "Sec-WebSocket-Key": "A" * 22 + "==", "Origin": "http://other.example"}
    assert server.get("/api/reading", headers=headers).status_code == 403


def test_a_link_or_a_tunnel_opens_the_page_under_its_policy(server):
    link = {"Host": "localhost:9000", "Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    headers = server.get("/", headers=link).raise_for_status().headers
    assert headers["content-security-policy"].startswith("default-src 'none'")
    assert [server.get(path).status_code for path in ("/docs", "/app.py", "/..%2Fapp.py")] == [404] * 3


@pytest.mark.parametrize(
    ("header", "status"), [(("Content-Length", LARGEST_UPLOAD + 1), 413), (("Transfer-Encoding", "chunked"), 411)]
)
def test_an_upload_that_may_be_too_large_is_refused_before_it_is_sent(server, header, status):
    connection = HTTPConnection(server.base_url.host, server.base_url.port, timeout=30)
    connection.request("POST", "/api/samples", headers=dict([header]))
    assert connection.getresponse().status == status
    connection.close()


def test_it_listens_on_loopback_and_explains_a_taken_port():
    with listening(0) as listener:
        host, port = listener.getsockname()
        assert host == "127.0.0.1"
        with pytest.raises(UserError, match="--port"):
            listening(port)


def test_the_server_imports_nothing_that_a_small_device_lacks():
    heavy = {"torch", "flwr", "hydra", "pandas", "scipy", "transformers"}
    code = f"import sys, fl_aver.live.app, fl_aver.live.server; print(*{heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
