// Keeping up with the source: what cannot be done in time is dropped.

const AIM_MS = 240;
const SLACK_MS = 50;
const FEWEST_PICTURES = 3;
const REMEMBERED = 10;
const PATIENCE_SECONDS = 2;

// Runs a job on every so many ticks. Ticks that pass while it is under way are dropped, so it always gets the newest.
export function paced(ticks, job) {
  let [busy, last] = [false, -Infinity];
  return (tick) => {
    if (busy || tick.number - last < ticks) return;
    [busy, last] = [true, tick.number];
    job(tick).finally(() => (busy = false));
  };
}

// Pictures take most of a reading's time, so a reading that comes late makes the next one use fewer.
export class Pace {
  #pictures = Infinity;
  #recent = [];
  // The seconds of the source for which a reading holds. A slow machine gets longer, or it would never show one.
  patience = PATIENCE_SECONDS;

  // As many of the ticks as there is time for, evenly spread. The last two stay, as they tell whether a face is there.
  affordable(ticks) {
    if (ticks.length <= this.#pictures) return ticks;
    const count = this.#pictures - 1;
    const spread = Array.from({ length: count }, (_, index) => ticks[Math.round((index * (ticks.length - 2)) / (count - 1))]);
    return [...spread, ticks.at(-1)];
  }

  // `age` is how far the source has moved on since the reading's moment.
  note(time, lag, pictures, age) {
    this.patience = PATIENCE_SECONDS + 2 * age;
    if (lag > AIM_MS) this.#pictures = Math.max(FEWEST_PICTURES, pictures - 1);
    else if (lag < AIM_MS - SLACK_MS) this.#pictures++;
    this.#recent = [...this.#recent, { time, lag }].slice(-REMEMBERED);
  }

  get summary() {
    const recent = this.#recent;
    if (recent.length < 2) return "";
    const rate = (recent.length - 1) / (recent.at(-1).time - recent[0].time);
    const lag = recent.reduce((sum, update) => sum + update.lag, 0) / recent.length;
    return `${rate.toFixed(1)} updates a second · ${Math.round(lag)} ms behind`;
  }
}
