// Saving, listing, playing and deleting samples.

import { call } from "./api.js";
import { $, coloured, element, say } from "./dom.js";

const PER_PAGE = 20;
const THUMBNAILS = 4;

const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const offer = (list, names) => list.replaceChildren(...[...new Set(names)].map((value) => element("option", { value })));

export class Shelf {
  #shown = PER_PAGE;
  #pending = null;

  constructor(model, colourOf) {
    this.model = model;
    this.colourOf = colourOf;
    for (const button of document.querySelectorAll("[data-close]")) {
      button.onclick = () => button.closest("dialog").close();
    }
    $("#saving form").onsubmit = (event) => {
      event.preventDefault();
      this.#save(event.target.elements);
    };
    $("#saving").onclose = () => {
      if ($("#saving").open) return;
      this.#pending = null;
      $("#strip").replaceChildren();
    };
    $("#review").onclose = () => $("#review video").pause();
    $("#more").onclick = () => {
      this.#shown *= 2;
      this.refresh();
    };
  }

  // The capture is of the moment of the click, however long the labelling takes.
  ask(capture, seconds) {
    this.#pending = capture;
    $("#length").textContent = seconds.toFixed(1);
    const step = Math.ceil(capture.pictures.length / THUMBNAILS);
    const thumbnails = capture.pictures.filter((_, index) => index % step === 0);
    $("#strip").replaceChildren(...thumbnails.map(({ jpeg }) => element("img", { src: `data:image/jpeg;base64,${jpeg}`, alt: "" })));
    // The model's own guess is not offered: labels that copy it would only teach it its mistakes.
    const { speaker, emotion } = $("#saving form").elements;
    emotion.value = "";
    say($("#saving .notice"), "");
    $("#saving").showModal();
    (speaker.value ? emotion : speaker).focus();
  }

  async refresh() {
    const samples = await call("GET", "samples");
    const speakers = new Set(samples.map((sample) => sample.speaker));
    $("#tally").textContent = samples.length ? `${plural(samples.length, "clip")} of ${plural(speakers.size, "speaker")}` : "none yet";
    $("#samples").replaceChildren(...samples.slice(0, this.#shown).map((sample) => this.#tile(sample)));
    $("#more").hidden = samples.length <= this.#shown;
    $("#train").hidden = !samples.length;
    $("#train code").textContent = this.model.training;
    offer($("#speakers"), speakers);
    offer($("#emotions"), [...this.model.classes, ...samples.map((sample) => sample.emotion)]);
  }

  async #save({ speaker, emotion, confirm }) {
    confirm.disabled = true;
    try {
      await call("POST", "samples", { ...this.#pending, speaker: speaker.value, emotion: emotion.value });
      $("#saving").close();
      await this.refresh();
    } catch (error) {
      say($("#saving .notice"), error.message);
    } finally {
      confirm.disabled = false;
    }
  }

  #tile(sample) {
    const label = `${sample.speaker} · ${sample.emotion}`;
    const dot = coloured(element("i"), this.colourOf(sample.emotion));
    const onclick = () => this.#review(sample, label);
    return element("li", {}, element("button", { onclick, title: "Play or delete" }, dot, label, element("small", {}, sample.saved)));
  }

  #review({ name }, label) {
    $("#review h2").textContent = label;
    $("#review video").src = `api/samples/${name}`;
    $("#delete").onclick = async () => {
      if (!confirm(`Delete this sample of ${label}? It cannot be brought back.`)) return;
      $("#review").close();
      await call("DELETE", `samples/${name}`).finally(() => this.refresh());
    };
    $("#review").showModal();
  }
}
