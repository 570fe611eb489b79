// Shows one reading: the verdict, the table of probabilities and the face box.

import { $, coloured, element, palette } from "./dom.js";

const TITLES = new Map([["audio", "Voice"], ["video", "Face"], ["text", "Words"]]);
const title = (modality) => TITLES.get(modality) ?? modality;
const percent = (share) => `${Math.round(100 * share)}%`;

export class Panel {
  #framed = null;

  constructor(model) {
    this.model = model;
    new ResizeObserver(() => this.#placeBox()).observe($("#view"));
  }

  // Lays the table out for the server's model.
  build() {
    const { model } = this;
    const colourOf = (this.colourOf = palette(model.classes));
    this.columns = [...model.modalities, null].map((modality) => ({
      modality,
      bars: model.classes.map(() => element("div", { className: "bar" }, element("span"))),
    }));
    const heads = this.columns.map(({ modality }) => element("th", { scope: "col" }, modality ? title(modality) : "Fused"));
    const rows = model.classes.map((name, row) => {
      const cells = this.columns.map(({ bars }) => element("td", {}, bars[row]));
      return coloured(element("tr", {}, element("th", { scope: "row", title: name }, name), ...cells), colourOf(name));
    });
    const head = element("thead", {}, element("tr", {}, element("td"), ...heads));
    $("#probabilities").replaceChildren(head, element("tbody", {}, ...rows));
    $("#words").hidden = !model.modalities.includes("text");
    this.clear("Ready");
  }

  clear(word, basis = "") {
    this.#fill({ emotion: null, branches: {}, no_signal: {} }, word, basis);
    $("#words").textContent = "";
    this.frame({ face: null });
  }

  show(reading, words, source) {
    const { emotion, probabilities, modalities } = reading;
    const used = new Intl.ListFormat("en").format(modalities.map((modality) => title(modality).toLowerCase()));
    const basis = emotion ? `${percent(probabilities[emotion])}, from ${used}` : "There is nothing to read, so there is no guess.";
    const undecoded = source.undecoded && "video" in reading.no_signal && { video: source.undecoded };
    this.#fill({ ...reading, no_signal: { ...reading.no_signal, ...undecoded } }, emotion ?? "No signal", basis);
    $("#words").textContent = words ? `“${words}”` : "";
    this.frame(reading, source);
  }

  frame({ face, emotion }, source) {
    const box = coloured($("#face"), this.colourOf(emotion));
    box.hidden = !face;
    box.firstChild.textContent = emotion ?? "";
    this.#framed = face && { face, ...source };
    this.#placeBox();
  }

  #fill(reading, word, basis) {
    coloured($("#emotion"), this.colourOf(reading.emotion)).textContent = word;
    $("#basis").textContent = basis;
    const reasons = Object.entries(reading.no_signal).map(([modality, why]) => `${title(modality)}: no signal (${why})`);
    const strange = (reading.unfamiliar ?? []).map((modality) => `${title(modality)}: unlike what the model was trained on`);
    const crowd = reading.several_faces ? [`${reading.several_faces.count} faces: the one in the box is read`] : [];
    $("#absent").textContent = [...reasons, ...strange, ...crowd].join(" · ");
    for (const { modality, bars } of this.columns) {
      const shares = modality ? reading.branches[modality] : reading.emotion && reading.probabilities;
      this.model.classes.forEach((name, row) => {
        bars[row].style.setProperty("--share", shares?.[name] ?? 0);
        bars[row].firstChild.textContent = shares ? percent(shares[name]) : "–";
      });
    }
  }

  #placeBox() {
    if (!this.#framed) return;
    const { face, video, mirrored } = this.#framed;
    // The picture is centred in its element, with bars at two sides.
    const scale = Math.min(video.clientWidth / video.videoWidth, video.clientHeight / video.videoHeight);
    const [across, down] = [video.videoWidth * scale, video.videoHeight * scale];
    const [left, top, width, height] = face;
    Object.assign($("#face").style, {
      left: `${(video.clientWidth - across) / 2 + (mirrored ? 1 - left - width : left) * across}px`,
      top: `${(video.clientHeight - down) / 2 + top * down}px`,
      width: `${width * across}px`,
      height: `${height * down}px`,
    });
  }
}
