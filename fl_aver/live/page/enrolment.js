// Collects unlabelled clips of one person from the readings, and holds what the server makes of them.

import { call } from "./api.js";
import { $, say } from "./dom.js";
import { overlap } from "./recorder.js";

const [FEWEST_CLIPS, ENOUGH_CLIPS] = [3, 10];

export class Enrolment {
  // What each reading takes along, once there is one.
  person = null;
  #clips = null;
  #sent = null;

  constructor(onChange) {
    this.onChange = onChange;
    $("#enrol").onclick = () => {
      if (this.#clips?.length >= FEWEST_CLIPS) this.#finish();
      else if (this.#clips || this.#sent || this.person) this.forget();
      else this.#collect([]);
    };
  }

  // `stretch` says where in its source the moment lies, so that none counts twice.
  offer(moment, reading, stretch) {
    if (!this.#clips || !reading.emotion) return;
    if (this.#clips.some((clip) => overlap(clip.stretch, stretch))) return;
    this.#collect([...this.#clips, { moment, stretch }]);
    if (this.#clips.length === ENOUGH_CLIPS) this.#finish();
  }

  forget(why = "") {
    const had = this.person;
    this.person = this.#clips = this.#sent = null;
    this.#show("Enrol…", why);
    if (had) this.onChange();
  }

  #collect(clips) {
    this.#clips = clips;
    const advice = "Let one person show mixed emotions, before the camera or in one file after another.";
    const action = clips.length < FEWEST_CLIPS ? "Cancel enrolling" : "Finish enrolling";
    this.#show(action, `Enrolling: ${clips.length} of ${ENOUGH_CLIPS} clips. ${advice}`);
  }

  async #finish() {
    const clips = (this.#sent = this.#clips);
    this.#clips = null;
    this.#show("Cancel enrolling", "Enrolling…");
    const answer = await call("POST", "enrolment", clips.map(({ moment }) => moment)).catch((error) => error);
    if (clips !== this.#sent) return;
    if (answer instanceof Error) return this.forget(answer.message);
    [this.person, this.#sent] = [answer, null];
    this.#show("Forget the person", answer.summary);
    this.onChange();
  }

  #show(action, state) {
    $("#enrol").textContent = action;
    say($("#person"), state);
  }
}
