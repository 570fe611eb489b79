// Requests to the server. A failure is an Error whose message can be shown as it is.

const BUSY = 429;
const BEAT_MS = 700;
const PATIENCE_MS = 3000;

export class Unreachable extends Error {
  message = "The server does not answer. If it has stopped, start fl-aver live again: this page reconnects by itself.";
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// Gives null when the server has nothing to say, or was busy and dropped the request.
export async function call(method, path, body, signal) {
  let response;
  try {
    const headers = { "Content-Type": "application/json" };
    response = await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body), signal });
  } catch {
    throw new Unreachable();
  }
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  if (response.status === BUSY) return null;
  throw Object.assign(new Error(answer?.detail ?? "The server failed. Its terminal says why."), { status: response.status });
}

// Calls `onChange` with the server's model whenever it is back or another one, and with null when it stops answering.
export async function watchServer(onChange) {
  for (let known = ""; ; await pause(BEAT_MS)) {
    const model = await call("GET", "model", undefined, AbortSignal.timeout(PATIENCE_MS)).catch(() => null);
    if (model?.id !== known) onChange(model);
    known = model?.id;
  }
}
