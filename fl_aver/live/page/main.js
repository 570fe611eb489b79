// Ties the sources to the server and to the display.

import { call } from "./api.js";
import { $, palette, say } from "./dom.js";
import { Panel } from "./panel.js";
import { Recorder } from "./recorder.js";
import { Shelf } from "./samples.js";
import * as sources from "./sources.js";
import { Timeline } from "./timeline.js";

// Four ticks are 0.32 s, the spacing of the pictures that the models were trained on.
const TICKS_PER_READING = 4;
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

// At most one request is under way. Ticks that pass meanwhile are dropped, and the next request takes the newest.
function follow(recorder) {
  let [busy, last, recent] = [false, -Infinity, []];
  return async (tick) => {
    $("#save").disabled = recorder.seconds < LEAST_SECONDS;
    if (busy || tick.number - last < TICKS_PER_READING || recorder.seconds < LEAST_SECONDS) return;
    [busy, last, tick.read] = [true, tick.number, true];
    const reading = await call("POST", "reading", recorder.capture(({ read }) => read)).catch((error) => {
      if (recorder === current) stop(error.message);
    });
    busy = false;
    if (!reading || recorder !== current) return;
    tick.hasFace = reading.face !== null;
    panel.show(reading, recorder.source);
    timeline.add(tick.number * model.tick, reading);
    recent = [...recent.slice(-9), { time: tick.number * model.tick, lag: performance.now() - tick.at }];
    showPace(recent);
    dispatchEvent(new CustomEvent("reading", { detail: { ...reading, lag: recent.at(-1).lag } }));
  };
}

function showPace(recent) {
  if (recent.length < 2) return;
  const rate = (recent.length - 1) / (recent.at(-1).time - recent[0].time);
  const lag = recent.reduce((sum, update) => sum + update.lag, 0) / recent.length;
  say($("#pace"), `${rate.toFixed(1)} updates a second · ${Math.round(lag)} ms behind`);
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
$("#save").onclick = () => shelf.ask(current.capture(() => true), current.seconds);

$("#model").textContent = [model.corpus && `Trained on ${model.corpus}`, model.client && `client ${model.client}'s model`]
  .filter(Boolean).join(" · ");
$("#synthetic").hidden = !model.synthetic;
for (const name of SOURCES) $(`#${name}`).disabled = false;
await shelf.refresh();
