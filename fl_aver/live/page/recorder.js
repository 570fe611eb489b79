// Holds a source's last seconds in memory, as ticks that each have a block of sound and perhaps a picture.
// A tick is the same stretch of the source at any speed of playing.

import { element } from "./dom.js";
import { notify } from "./notice.js";

const JPEG_QUALITY = 0.9;
const SHORTEST_SAMPLE = 0.9;
const [SLOWEST, FASTEST] = [0.25, 2];
// In hertz. A faster speed leaves fewer samples for each second of the source, and the models read this many.
const [LOWEST_RATE, HIGHEST_RATE] = [22050, 384000];
const GESTURES = ["click", "keydown"];
const CLOCK_JITTER = 0.2;
const WAKING_MS = 2000;
const HALTED = "The browser has halted this page's sound. Click the page to go on; it may also need a sound output.";

function base64(samples) {
  const bytes = new Uint8Array(samples.buffer);
  let text = "";
  for (let start = 0; start < bytes.length; start += 8192) {
    text += String.fromCharCode.apply(null, bytes.subarray(start, start + 8192));
  }
  return btoa(text);
}

// The seconds that two stretches share.
export function overlap(one, other) {
  const shared = Math.min(one.end, other.end) - Math.max(one.start, other.start);
  return one.source === other.source && shared > CLOCK_JITTER ? shared : 0;
}

export class Recorder {
  ticks = [];
  #context = new AudioContext();
  #listeners = new AbortController();
  #count = 0;
  #speed = 1;
  #fromStart = true;
  // Counts the jumps, so that a block of sound which was begun before one is known when it arrives.
  #jumps = 0;

  constructor(source, model) {
    this.source = source;
    this.model = model;
  }

  get seconds() {
    return this.ticks.length * this.model.tick;
  }

  // The seconds of the source that have been taken so far.
  get now() {
    return this.#count * this.model.tick;
  }

  // Whether the ticks are all of a file.
  get whole() {
    return this.#fromStart && this.source.video.ended && this.ticks.length > 0;
  }

  get worthSaving() {
    return this.whole || this.seconds >= SHORTEST_SAMPLE;
  }

  get stopped() {
    return this.#listeners.signal.aborted;
  }

  // Calls `onTick` with each tick that is still fresh, and `onJump` when the ticks so far have been thrown away.
  async start(onTick, onJump) {
    const [context, { video }] = [this.#context, this.source];
    const on = (target, event, listener) => target.addEventListener(event, listener, { signal: this.#listeners.signal });
    // Safari starts a context suspended, and suspends it for a call. It may insist on a gesture to go on.
    const wake = () => context.state === "running" || context.resume().catch(() => {});
    wake();
    for (const gesture of GESTURES) on(window, gesture, wake);
    on(video, "play", wake);
    setTimeout(() => this.stopped || this.#checkSound(), WAKING_MS);

    await context.audioWorklet.addModule("tap.js");
    if (this.stopped) return;
    const options = { channelCount: 1, channelCountMode: "explicit", processorOptions: { tick: this.model.tick } };
    const tap = new AudioWorkletNode(context, "tap", options);
    this.heard = this.source.hear(context);
    this.heard?.connect(tap);
    tap.connect(context.destination);
    tap.port.onmessage = ({ data }) => this.#take(data, onTick);

    const jump = () => {
      this.ticks = [];
      this.#fromStart = video.currentTime < this.model.tick;
      this.#speed = video.playbackRate;
      tap.port.postMessage({ tick: this.model.tick / this.#speed, jumps: ++this.#jumps });
      onJump();
    };
    on(video, "seeking", jump);
    on(video, "ratechange", () => this.#limitSpeed() === this.#speed || jump());
    on(context, "statechange", () => this.#checkSound() || jump());
    if (this.#limitSpeed() !== this.#speed) jump();
    // A browser that lets no page start playing leaves that to the player's own button.
    await video.play().catch(() => this.stopped || jump());
  }

  stop() {
    this.#listeners.abort();
    this.source.close();
    this.#context.close();
    this.ticks = [];
    notify("sound", "");
  }

  // The ticks whose pictures are at least so many ticks apart, back from the newest.
  spaced(apart) {
    const chosen = [];
    for (const tick of this.ticks.filter(({ canvas }) => canvas).reverse()) {
      if (!chosen.length || chosen[0].number - tick.number >= apart) chosen.unshift(tick);
    }
    return chosen.length ? chosen : this.ticks.slice(-1);
  }

  // What the server takes: all the sound, and the pictures of these ticks.
  capture(ticks) {
    const pictures = ticks.filter((tick) => tick.canvas).map((tick) => ({
      time: (tick.number - this.ticks[0].number) * this.model.tick,
      jpeg: (tick.jpeg ??= tick.canvas.toDataURL("image/jpeg", JPEG_QUALITY).split(",")[1]),
      has_face: tick.hasFace ?? true,
    }));
    const sound = this.heard ? this.ticks.map((tick) => (tick.sound ??= base64(tick.samples))) : [];
    return { rate: Math.round(this.#context.sampleRate / this.#speed), sound, pictures };
  }

  // Which seconds of which source the ticks are.
  get stretch() {
    const end = this.ticks.at(-1).place;
    return { source: this.source.identity, start: end - this.seconds, end };
  }

  // The sound is the page's clock, so nothing is read without it.
  #checkSound() {
    const running = this.#context.state === "running";
    notify("sound", running ? "" : HALTED);
    return running;
  }

  #limitSpeed() {
    const [{ sampleRate }, { video }] = [this.#context, this.source];
    const slowest = Math.max(SLOWEST, sampleRate / HIGHEST_RATE);
    const fastest = Math.min(FASTEST, Math.max(1, sampleRate / LOWEST_RATE));
    const speed = Math.min(fastest, Math.max(slowest, video.playbackRate));
    if (speed !== video.playbackRate) video.playbackRate = speed;
    return speed;
  }

  #take({ samples, end, jumps }, onTick) {
    const { video, frozen } = this.source;
    if (video.paused || video.seeking || this.stopped || jumps !== this.#jumps) return;
    const late = Math.max(0, this.#context.currentTime - end);
    let oldest = null;
    while (this.seconds >= this.model.seconds) [oldest, this.#fromStart] = [this.ticks.shift(), false];
    const at = performance.now() - 1000 * late;
    const tick = { time: this.now, number: this.#count++, place: video.currentTime - late * this.#speed, samples, at };
    this.ticks.push(tick);
    // A page that has fallen behind keeps the sound, which must have no gaps, and drops the picture.
    if (late > this.model.tick) return;
    if (video.videoWidth && !frozen?.()) tick.canvas = this.#draw(oldest?.canvas ?? element("canvas"));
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
