// Holds a source's last seconds in memory, as ticks that each have a block of sound and perhaps a picture.

import { element } from "./dom.js";

const JPEG_QUALITY = 0.9;

function base64(samples) {
  const bytes = new Uint8Array(samples.buffer);
  let text = "";
  for (let start = 0; start < bytes.length; start += 8192) {
    text += String.fromCharCode.apply(null, bytes.subarray(start, start + 8192));
  }
  return btoa(text);
}

export class Recorder {
  ticks = [];
  #context = new AudioContext();
  #count = 0;

  constructor(source, model) {
    this.source = source;
    this.model = model;
  }

  get seconds() {
    return this.ticks.length * this.model.tick;
  }

  // Calls `onTick` with each tick that is still fresh.
  async start(onTick) {
    const context = this.#context;
    await context.audioWorklet.addModule("tap.js");
    const options = { channelCount: 1, channelCountMode: "explicit", processorOptions: { tick: this.model.tick } };
    const tap = new AudioWorkletNode(context, "tap", options);
    this.heard = this.source.hear(context);
    this.heard?.connect(tap);
    tap.connect(context.destination);
    tap.port.onmessage = ({ data }) => this.#take(data, onTick);
    this.source.video.onseeking = () => (this.ticks = []);
    await this.source.video.play();
  }

  stop() {
    this.source.close();
    this.#context.close();
    this.ticks = [];
  }

  // What the server takes: all the sound, and the pictures of these ticks.
  capture(ticks) {
    const pictures = ticks.filter((tick) => tick.canvas).map((tick) => ({
      time: (tick.number - this.ticks[0].number) * this.model.tick,
      jpeg: (tick.jpeg ??= tick.canvas.toDataURL("image/jpeg", JPEG_QUALITY).split(",")[1]),
      has_face: Boolean(tick.hasFace),
    }));
    const sound = this.heard ? this.ticks.map((tick) => (tick.sound ??= base64(tick.samples))) : [];
    return { rate: this.#context.sampleRate, sound, pictures };
  }

  #take({ samples, end }, onTick) {
    const { video } = this.source;
    if (video.paused || video.seeking || this.#context.state === "closed") return;
    const late = Math.max(0, this.#context.currentTime - end);
    const oldest = this.seconds >= this.model.seconds ? this.ticks.shift() : null;
    const tick = { number: this.#count++, samples, at: performance.now() - 1000 * late };
    this.ticks.push(tick);
    // A page that has fallen behind keeps the sound, which must have no gaps, and drops the picture.
    if (late > this.model.tick) return;
    if (video.videoWidth) tick.canvas = this.#draw(oldest?.canvas ?? element("canvas"));
    onTick(tick);
  }

  #draw(canvas) {
    const { video, side = this.model.largest_side } = this.source;
    const scale = Math.min(1, side / Math.max(video.videoWidth, video.videoHeight));
    const [width, height] = [video.videoWidth, video.videoHeight].map((length) => Math.max(16, Math.round(length * scale)));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    canvas.getContext("2d", { alpha: false }).drawImage(video, 0, 0, width, height);
    return canvas;
  }
}
