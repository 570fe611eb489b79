// Listing, playing and deleting samples.

import { call } from "./api.js";
import { $, coloured, element, palette, plural, say } from "./dom.js";

const PER_PAGE = 20;

const offer = (list, names) => list.replaceChildren(...[...new Set(names)].map((value) => element("option", { value })));

export class Shelf {
  #shown = PER_PAGE;
  #samples = [];
  #refreshes = 0;

  constructor(model) {
    this.model = model;
    $("#review [data-close]").onclick = () => $("#review").close();
    $("#review").onclose = () => $("#review video").pause();
    $("#more").onclick = () => {
      this.#shown *= 2;
      this.refresh();
    };
  }

  holds(name) {
    return this.#samples.some((sample) => sample.name === name);
  }

  async refresh() {
    const refresh = ++this.#refreshes;
    const [samples, training] = await Promise.all([call("GET", "samples"), call("GET", "training")]);
    if (refresh !== this.#refreshes) return;
    this.#samples = samples;
    const speakers = new Set(samples.map((sample) => sample.speaker));
    $("#tally").textContent = samples.length ? `${plural(samples.length, "clip")} of ${plural(speakers.size, "speaker")}` : "none yet";
    $("#samples").replaceChildren(...samples.slice(0, this.#shown).map((sample) => this.#tile(sample)));
    $("#more").hidden = samples.length <= this.#shown;
    $("#train").hidden = !training.command;
    $("#train code").textContent = training.command;
    say($("#lacking"), samples.length ? training.lacking : "");
    offer($("#speakers"), speakers);
    offer($("#emotions"), [...this.model.classes, ...samples.map((sample) => sample.emotion)]);
  }

  #tile(sample) {
    const label = `${sample.speaker} · ${sample.emotion}`;
    const dot = coloured(element("i"), palette(this.model.classes)(sample.emotion));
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
