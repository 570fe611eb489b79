// The line above the picture. Each part of the page has its own note, so that none wipes out another's.

import { $, say } from "./dom.js";

const notes = new Map();

export function notify(part, text) {
  notes.set(part, text);
  const line = [...new Set(notes.values())].filter(Boolean).join(" ");
  // A screen reader announces every write.
  if (line !== $("#notice").textContent) say($("#notice"), line);
}
