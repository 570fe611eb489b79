// The fused probabilities of the last half minute, stacked, with the newest at the right.

import { GREY, palette } from "./dom.js";

const SPAN = 30;
const AXIS = 20;
const RIBBON = 20;
// In seconds. The first point after a gap reaches this far back, so that it shows even if it is the only one.
const FIRST_WIDTH = 1;

export class Timeline {
  points = [];
  #interrupted = false;

  constructor(canvas, model) {
    Object.assign(this, { canvas, model });
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  clear() {
    this.points = [];
    this.draw();
  }

  // The next point is not joined to the last.
  interrupt() {
    this.#interrupted = true;
  }

  // `time` is in seconds of the source, so the timeline stands still while a file is paused.
  add(time, { emotion, probabilities }) {
    const since = Math.max(time - FIRST_WIDTH, this.points.at(-1)?.time ?? -Infinity);
    if (this.#interrupted) this.points.push({ time: since, emotion: null });
    this.#interrupted = false;
    this.points = [...this.points.filter((point) => point.time > time - SPAN - 2), { time, emotion, probabilities }];
    this.draw();
  }

  draw() {
    const { canvas } = this;
    const [width, bottom] = [canvas.clientWidth, canvas.clientHeight - AXIS];
    Object.assign(canvas, { width: width * devicePixelRatio, height: canvas.clientHeight * devicePixelRatio });
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
    pen.fillStyle = "#0f141b";
    pen.fillRect(0, 0, width, bottom);
    const now = this.points.at(-1)?.time ?? 0;
    const x = (time) => width * (1 + (time - now) / SPAN);

    for (const run of this.#runs((point) => point.emotion !== null)) this.#stack(pen, run, x, bottom);
    for (const run of this.#runs((point) => point.emotion)) this.#name(pen, run, x);
    pen.fillStyle = GREY;
    for (let ago = 0; ago <= SPAN; ago += 5) {
      pen.textAlign = ago === 0 ? "right" : ago === SPAN ? "left" : "center";
      pen.fillText(ago ? `−${ago} s` : "now", x(now - ago), bottom + 16);
    }
  }

  // Neighbouring points with one key, other than those without a signal. A point reaches back to the one before it.
  #runs(key) {
    const runs = [];
    this.points.forEach((point, index) => {
      const before = this.points[index - 1];
      if (!before || key(before) !== key(point)) runs.push([{ ...point, time: (before ?? point).time }]);
      runs.at(-1).push(point);
    });
    return runs.filter(([first]) => first.emotion !== null);
  }

  #stack(pen, run, x, bottom) {
    const above = run.map(() => 0);
    for (const name of this.model.classes) {
      pen.beginPath();
      pen.moveTo(x(run[0].time), bottom);
      run.forEach((point, index) => {
        pen.lineTo(x(point.time), RIBBON + 4 + above[index] * (bottom - RIBBON - 4));
        above[index] += point.probabilities[name];
      });
      pen.lineTo(x(run.at(-1).time), bottom);
      pen.fillStyle = palette(this.model.classes)(name);
      pen.fill();
    }
  }

  #name(pen, run, x) {
    const [left, right] = [Math.max(0, x(run[0].time)), x(run.at(-1).time)];
    const { emotion } = run[0];
    pen.fillStyle = palette(this.model.classes)(emotion);
    pen.fillRect(left, 0, right - left - 1, RIBBON);
    pen.fillStyle = "#0f141b";
    pen.textAlign = "center";
    if (pen.measureText(emotion).width + 8 < right - left) pen.fillText(emotion, (left + right) / 2, 14);
  }
}
