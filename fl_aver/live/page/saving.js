// The dialog that labels a sample and saves it. Each sample has its own state, so a slow save never touches the next.

import { call, Unreachable } from "./api.js";
import { $, element, say } from "./dom.js";
import { keep, kept, release } from "./kept.js";
import { overlap } from "./recorder.js";

const THUMBNAILS = 4;
const ALREADY_SAVED = 409;
const WAITING = "The server does not answer. The browser keeps this sample, and saves it once fl-aver live runs again.";

export class Saver {
  #shown = null;
  // Samples reach the server in turn, so one that was discarded is gone before the next is judged.
  #turn = Promise.resolve();
  #sending = new Set();
  #saved = [];

  constructor(model, shelf) {
    Object.assign(this, { model, shelf, fields: $("#saving form").elements });
    $("#saving form").onsubmit = (event) => {
      event.preventDefault();
      const labels = { speaker: this.fields.speaker.value, emotion: this.fields.emotion.value };
      this.#save(Object.assign(this.#shown, { labels, folder: this.model.folder }));
    };
    $("#saving [data-close]").onclick = $("#saving").oncancel = () => this.#close();
  }

  // The sample is of the moment of the click, however long the labelling takes.
  async ask(capture, stretch) {
    const sample = { capture, stretch, id: crypto.randomUUID() };
    this.#open(sample);
    this.#tell(sample, this.#overlap(sample));
    await this.#turn;
    await call("POST", "samples/check", sample.capture).catch((error) => {
      if (!(error instanceof Unreachable) && !sample.labels) this.#tell(sample, error.message, true);
    });
  }

  // Goes on with a sample that the server did not take, also from before a reload.
  async resume() {
    const [waiting] = await kept();
    if (waiting && !this.#shown) this.#open({ ...waiting, unanswered: true });
    const sample = this.#shown;
    if (!sample?.unanswered) return;
    if (sample.folder === this.model.folder) await this.#save(sample);
    else this.#tell(sample, `This sample was meant for ${sample.folder}. Saving it now puts it in ${this.model.folder}.`);
  }

  #open(sample) {
    this.#shown = sample;
    const { pictures } = sample.capture;
    $("#length").textContent = (sample.stretch.end - sample.stretch.start).toFixed(1);
    const thumbnails = pictures.filter((_, index) => index % Math.ceil(pictures.length / THUMBNAILS) === 0);
    $("#strip").replaceChildren(...thumbnails.map(({ jpeg }) => element("img", { src: `data:image/jpeg;base64,${jpeg}`, alt: "" })));
    // The model's own guess is not offered: labels that copy it would only teach it its mistakes.
    const { speaker, emotion } = this.fields;
    speaker.value = sample.labels?.speaker ?? speaker.value;
    emotion.value = sample.labels?.emotion ?? "";
    $("#saving").showModal();
    (speaker.value ? emotion : speaker).focus();
  }

  async #close() {
    const sample = this.#shown;
    this.#shown = null;
    $("#saving").close();
    $("#strip").replaceChildren();
    await release(sample);
    if (this.model.reachable) await this.resume();
  }

  #tell(sample, text, barred = false) {
    if (sample !== this.#shown) return;
    say($("#saving .notice"), text);
    this.fields.confirm.disabled = barred;
  }

  #overlap({ stretch }) {
    const listed = this.#saved.filter(({ name }) => this.shelf.holds(name));
    const shared = Math.max(0, ...listed.map((other) => overlap(stretch, other.stretch)));
    if (!shared) return "";
    return `${shared.toFixed(1)} s of this are already saved. One moment in both training and test data flatters the scores.`;
  }

  async #save(sample) {
    if (this.#sending.has(sample)) return;
    this.#sending.add(sample);
    this.#tell(sample, "Saving…", true);
    const stored = keep(sample);
    await (this.#turn = this.#turn.then(() => stored).then(() => this.#send(sample)).catch((error) => this.#failed(sample, error)));
    this.#sending.delete(sample);
    await this.shelf.refresh();
  }

  async #send(sample) {
    if (sample !== this.#shown) return;
    const { name } = await call("POST", "samples", { ...sample.capture, ...sample.labels });
    this.#saved.push({ name, stretch: sample.stretch });
    if (sample === this.#shown) this.#close();
    // It was discarded on its way.
    else await call("DELETE", `samples/${name}`);
  }

  #failed(sample, error) {
    if (sample !== this.#shown) return;
    // An earlier try did arrive, and only its answer was lost.
    if (sample.unanswered && error.status === ALREADY_SAVED) return void this.#close();
    sample.unanswered = error instanceof Unreachable;
    this.#tell(sample, sample.unanswered ? WAITING : error.message);
  }
}
