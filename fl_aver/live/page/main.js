// Ties the sources to the server and to the display.

import { call } from "./api.js";
import { $, palette, say } from "./dom.js";
import { Pace, paced } from "./pace.js";
import { Panel } from "./panel.js";
import { Recorder } from "./recorder.js";
import { Shelf } from "./samples.js";
import * as sources from "./sources.js";
import { Timeline } from "./timeline.js";

// Four ticks are 0.32 s, the spacing of the pictures that the models were trained on.
const TICKS_PER_READING = 4;
const TICKS_PER_TRANSCRIPT = 12;
const LEAST_SECONDS = 0.9;
const SOURCES = ["camera", "file", "screen"];

addEventListener("unhandledrejection", (event) => say($("#notice"), event.reason.message));

const model = await call("GET", "model");
const colourOf = palette(model.classes);
const panel = new Panel(model, colourOf);
const timeline = new Timeline($("#timeline"), model.classes, colourOf);
const shelf = new Shelf(model, colourOf);
let current = null;
let attempts = 0;

function follow(recorder) {
  const pace = new Pace();
  let words = {};

  const listen = paced(TICKS_PER_TRANSCRIPT, async () => {
    const heard = await call("POST", "words", recorder.capture([])).catch((error) => ({ why_none: error.message }));
    words = heard ?? {};
  });

  const read = paced(TICKS_PER_READING, async (tick) => {
    tick.read = true;
    const capture = recorder.capture(pace.affordable(recorder.ticks.filter(({ read }) => read)));
    const said = words;
    const reading = await call("POST", "reading", { ...capture, words: said }).catch((error) => {
      if (recorder === current) stop(error.message);
    });
    if (!reading || recorder !== current) return;
    tick.hasFace = reading.face !== null;
    panel.show(reading, said.text, recorder.source);
    timeline.add(tick.number * model.tick, reading);
    const [lag, pictures] = [performance.now() - tick.at, capture.pictures.length];
    pace.note(tick.number * model.tick, lag, pictures);
    say($("#pace"), pace.summary);
    dispatchEvent(new CustomEvent("reading", { detail: { ...reading, lag, pictures } }));
  });

  return (tick) => {
    $("#save").disabled = recorder.seconds < LEAST_SECONDS;
    if (recorder.seconds < LEAST_SECONDS) return;
    read(tick);
    if (model.modalities.includes("text")) listen(tick);
  };
}

function showSource(kind, source) {
  for (const name of SOURCES) $(`#${name}`).setAttribute("aria-pressed", name === kind);
  $("#view").replaceChildren(...(source ? [source.video] : []));
  source?.video.classList.toggle("mirrored", Boolean(source.mirrored));
  $("#welcome").hidden = Boolean(source);
  $("#stop").disabled = !source;
  $("#save").disabled = true;
  say($("#pace"), "");
  panel.clear(source ? "Starting…" : "Ready");
}

function stop(message) {
  attempts++;
  current?.stop();
  current = null;
  showSource(null, null);
  say($("#notice"), message);
}

async function start(kind, ...details) {
  stop();
  const attempt = attempts;
  try {
    const source = await sources[kind](...details);
    // The user chose something else while the browser was asking for permission.
    if (attempt !== attempts) return source.close();
    current = new Recorder(source, model);
    source.ended.then(() => attempt === attempts && stop(source.farewell));
    showSource(kind, source);
    say($("#notice"), source.note);
    timeline.clear();
    await current.start(follow(current));
  } catch (error) {
    if (attempt === attempts) stop(error.message);
  }
}

$("#camera").onclick = () => start("camera");
$("#screen").onclick = () => start("screen");
$("#file").onclick = () => $("#chooser").click();
$("#chooser").onchange = ({ target }) => {
  if (target.files.length) start("file", target.files[0]);
  target.value = "";
};
$("#stop").onclick = () => stop();
$("#save").onclick = () => shelf.ask(current.capture(current.ticks), current.seconds);

$("#model").textContent = [model.corpus && `Trained on ${model.corpus}`, model.client && `client ${model.client}'s model`]
  .filter(Boolean).join(" · ");
$("#synthetic").hidden = !model.synthetic;
for (const name of SOURCES) $(`#${name}`).disabled = false;
await shelf.refresh();
