// Ties the sources to the server and to the display.

import { Unreachable, watchServer } from "./api.js";
import { $, say } from "./dom.js";
import { Enrolment } from "./enrolment.js";
import { Follower } from "./follower.js";
import { notify } from "./notice.js";
import { Panel } from "./panel.js";
import { Recorder } from "./recorder.js";
import { Shelf } from "./samples.js";
import { Saver } from "./saving.js";
import * as sources from "./sources.js";
import { Timeline } from "./timeline.js";

const SOURCES = ["camera", "file", "screen"];

addEventListener("unhandledrejection", (event) => {
  // The watch on the server tells of that, and takes it back.
  if (event.reason instanceof Unreachable) event.preventDefault();
  else notify("source", event.reason.message);
});

// What the server says of itself. It is changed in place when the server goes away, or comes back as another.
const model = { reachable: false };
const panel = new Panel(model);
const timeline = new Timeline($("#timeline"), model);
const shelf = new Shelf(model);
const saver = new Saver(model, shelf);
const enrolment = new Enrolment(() => current?.startOver());
let current = null;
let attempts = 0;

function adopt(described) {
  const another = described && described.id !== model.id;
  Object.assign(model, described, { reachable: Boolean(described) });
  notify("server", described ? "" : new Unreachable().message);
  if (another) {
    panel.build();
    enrolment.forget();
    timeline.clear();
    const origin = [model.corpus && `Trained on ${model.corpus}`, model.client && `client ${model.client}'s model`];
    $("#model").textContent = origin.filter(Boolean).join(" · ");
    $("#synthetic").hidden = !model.synthetic;
    for (const name of [...SOURCES, "enrol"]) $(`#${name}`).disabled = false;
  }
  current?.startOver();
  if (!described) return;
  shelf.refresh();
  saver.resume();
}

function show(kind, source) {
  current?.stop();
  current?.recorder.stop();
  current = null;
  for (const name of SOURCES) $(`#${name}`).setAttribute("aria-pressed", name === kind);
  $("#view").replaceChildren(...(source ? [source.video] : []));
  source?.video.classList.toggle("mirrored", Boolean(source.mirrored));
  $("#welcome").hidden = Boolean(source);
  $("#stop").disabled = !source;
  $("#save").disabled = true;
  say($("#name"), source?.name);
  notify("source", source?.note);
  panel.clear(source ? "Listening…" : "Ready");
}

function stop(message) {
  attempts++;
  show(null, null);
  notify("source", message);
}

async function follow(source) {
  const recorder = new Recorder(source, model);
  const end = (message) => recorder.stopped || stop(message);
  const follower = (current = new Follower(recorder, { model, panel, timeline, enrolment }, end));
  const offerSaving = () => recorder.stopped || ($("#save").disabled = !recorder.worthSaving);
  source.ended.then(() => end(source.farewell));
  source.video.addEventListener("pause", offerSaving);
  timeline.clear();
  const onTick = (tick) => {
    offerSaving();
    follower.onTick(tick);
  };
  const onJump = () => {
    offerSaving();
    follower.startOver();
  };
  await recorder.start(onTick, onJump).catch((error) => end(error.message));
}

// The source that runs goes on until the new one is there, since the user may cancel or the browser refuse.
async function start(kind, ...details) {
  const attempt = ++attempts;
  const source = await sources[kind](...details).catch((error) => {
    if (attempt === attempts) notify("source", error.message);
  });
  // The user chose something else while the browser was asking for permission.
  if (attempt !== attempts) return source?.close();
  if (!source) return;
  show(kind, source);
  await follow(source);
}

$("#camera").onclick = () => start("camera");
$("#screen").onclick = () => start("screen");
$("#file").onclick = () => $("#chooser").click();
$("#chooser").onchange = ({ target }) => {
  if (target.files.length) start("file", target.files[0]);
  target.value = "";
};
$("#stop").onclick = () => stop();
$("#save").onclick = () => saver.ask(current.recorder.capture(current.recorder.ticks), current.recorder.stretch);

watchServer(adopt);
