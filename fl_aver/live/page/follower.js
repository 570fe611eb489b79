// Reads one source, and takes a reading off the page as soon as it no longer describes what the source shows.

import { call, pause, Unreachable } from "./api.js";
import { $, say } from "./dom.js";
import { notify } from "./notice.js";
import { Pace, paced } from "./pace.js";

// Four ticks are 0.32 s, the spacing of the pictures that the models were trained on.
const TICKS_PER_READING = 4;
const TICKS_PER_TRANSCRIPT = 12;
// About one sentence. Given only its first moments, a model is sure and wrong.
const ENOUGH_SECONDS = 3;
const RETRY_MS = 500;
const OVERDUE = "The server is not keeping up, so there is no reading.";

export class Follower {
  #pace = new Pace();
  #requests = new AbortController();
  #words = {};
  #expiry = Infinity;
  #readNewest = paced(TICKS_PER_READING, (tick) => {
    tick.read = true;
    return this.#read(tick, this.#pace.affordable(this.recorder.ticks.filter(({ read }) => read)));
  });
  #listen = paced(TICKS_PER_TRANSCRIPT, () => this.#hear());

  constructor(recorder, { model, panel, timeline, enrolment }, onRefusal) {
    Object.assign(this, { recorder, model, panel, timeline, enrolment, onRefusal });
    recorder.source.video.onpause = () => this.#readWhereItStands();
  }

  onTick(tick) {
    if (this.recorder.now > this.#expiry) this.#withdraw(OVERDUE);
    if (!this.model.reachable) return;
    this.#readNewest(tick);
    if (this.#enough) this.#listen(tick);
  }

  // After a jump in the source, or a change of server, nothing that was read or asked before it holds.
  startOver() {
    this.stop();
    this.timeline.interrupt();
    if (!this.model.reachable) this.panel.clear("No reading");
    else if (this.recorder.source.video.paused) this.#readWhereItStands();
    else this.panel.clear("Listening…");
  }

  stop() {
    this.#dropRequests();
    this.#words = {};
    this.#withdraw("");
  }

  get #enough() {
    return this.recorder.whole || this.recorder.seconds >= Math.min(ENOUGH_SECONDS, this.model.seconds);
  }

  #dropRequests() {
    this.#requests.abort();
    this.#requests = new AbortController();
  }

  #withdraw(why) {
    this.#expiry = Infinity;
    this.panel.clear("No reading");
    this.timeline.interrupt();
    say($("#pace"), "");
    notify("reading", why);
  }

  // A paused file brings no more ticks, so this one reading takes all its pictures and is asked for until it comes.
  async #readWhereItStands() {
    const { video } = this.recorder.source;
    if (!this.model.reachable || this.recorder.stopped) return;
    this.#dropRequests();
    const { signal } = this.#requests;
    say($("#pace"), "");
    const newest = this.recorder.ticks.at(-1);
    if (!newest || !this.#enough) {
      const word = video.ended ? "Too short" : "Paused";
      return this.panel.clear(word, "Too little of this place has played to read it.");
    }
    const spaced = this.recorder.spaced(TICKS_PER_READING);
    await this.#hear();
    while (video.paused && !signal.aborted && !(await this.#read(newest, spaced))) await pause(RETRY_MS);
  }

  async #hear() {
    if (!this.model.modalities.includes("text")) return;
    const { signal } = this.#requests;
    const heard = await call("POST", "words", this.recorder.capture([]), signal).catch((error) => ({ why_none: error.message }));
    if (heard && !signal.aborted) this.#words = heard;
  }

  // Tells whether the reading was shown.
  async #read(tick, pictured) {
    const { recorder } = this;
    const { signal } = this.#requests;
    const stage = recorder.whole ? "whole" : this.#enough ? "running" : "starting";
    const moment = { ...recorder.capture(pictured), words: this.#words, stage };
    const [{ patience }, { stretch }] = [this.#pace, recorder];
    this.#expiry = Math.min(this.#expiry, tick.time + patience);
    const reading = await call("POST", "reading", { ...moment, person: this.enrolment.person, model: this.model.id }, signal).catch((error) => {
      if (signal.aborted) return;
      if (error instanceof Unreachable) this.#withdraw(error.message);
      else this.onRefusal(error.message);
    });
    if (signal.aborted || reading?.model !== this.model.id) return false;
    pictured.at(-1).hasFace = reading.face !== null;
    const [lag, pictures, age] = [performance.now() - tick.at, moment.pictures.length, recorder.now - tick.time];
    this.#pace.note(tick.at / 1000, lag, pictures, age);
    if (age > patience) return false;

    this.#expiry = tick.time + this.#pace.patience;
    notify("reading", "");
    if (stage === "starting") {
      this.panel.clear("Listening…", "A reading needs a few seconds.");
      this.panel.frame(reading, recorder.source);
      return true;
    }
    this.panel.show(reading, moment.words.text, recorder.source);
    this.timeline.add(tick.time, reading);
    say($("#pace"), recorder.source.video.paused ? "" : this.#pace.summary);
    dispatchEvent(new CustomEvent("reading", { detail: { ...reading, lag, pictures } }));
    this.enrolment.offer(moment, reading, stretch);
    return true;
  }
}
