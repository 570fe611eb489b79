// Shows one reading: the verdict, the table of probabilities and the face box.

import { $, coloured, element } from "./dom.js";

const TITLES = new Map([["audio", "Voice"], ["video", "Face"], ["text", "Words"]]);
const title = (modality) => TITLES.get(modality) ?? modality;
const percent = (share) => `${Math.round(100 * share)}%`;

export class Panel {
  constructor(model, colourOf) {
    this.model = model;
    this.colourOf = colourOf;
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

  clear(word) {
    this.#fill({ emotion: null, branches: {}, no_signal: {} }, word, "");
    $("#words").textContent = "";
    $("#face").hidden = true;
  }

  show(reading, words, source) {
    const { emotion, probabilities, modalities } = reading;
    const used = new Intl.ListFormat("en").format(modalities.map((modality) => title(modality).toLowerCase()));
    const basis = emotion ? `${percent(probabilities[emotion])}, from ${used}` : "There is nothing to read, so there is no guess.";
    this.#fill(reading, emotion ?? "No signal", basis);
    $("#words").textContent = words ? `“${words}”` : "";
    this.#frame(reading, source);
  }

  #fill(reading, word, basis) {
    coloured($("#emotion"), this.colourOf(reading.emotion)).textContent = word;
    $("#basis").textContent = basis;
    const reasons = Object.entries(reading.no_signal).map(([modality, why]) => `${title(modality)}: no signal (${why})`);
    $("#absent").textContent = reasons.join(" · ");
    for (const { modality, bars } of this.columns) {
      const shares = modality ? reading.branches[modality] : reading.emotion && reading.probabilities;
      this.model.classes.forEach((name, row) => {
        bars[row].style.setProperty("--share", shares?.[name] ?? 0);
        bars[row].firstChild.textContent = shares ? percent(shares[name]) : "–";
      });
    }
  }

  #frame({ face, emotion }, { video, mirrored }) {
    const box = coloured($("#face"), this.colourOf(emotion));
    box.hidden = !face;
    if (!face) return;
    box.firstChild.textContent = emotion ?? "";
    // The picture is centred in its element, with bars at two sides.
    const scale = Math.min(video.clientWidth / video.videoWidth, video.clientHeight / video.videoHeight);
    const [across, down] = [video.videoWidth * scale, video.videoHeight * scale];
    const [left, top, width, height] = face;
    Object.assign(box.style, {
      left: `${(video.clientWidth - across) / 2 + (mirrored ? 1 - left - width : left) * across}px`,
      top: `${(video.clientHeight - down) / 2 + top * down}px`,
      width: `${width * across}px`,
      height: `${height * down}px`,
    });
  }
}
