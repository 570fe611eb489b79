// Requests to the server. A failure is an Error whose message can be shown as it is.

const BUSY = 429;

// Gives null when the server has nothing to say, or was busy and dropped the request.
export async function call(method, path, body) {
  let response;
  try {
    const headers = { "Content-Type": "application/json" };
    response = await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body) });
  } catch {
    throw new Error("The server does not answer. Start fl-aver live again, and reload this page.");
  }
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  if (response.status === BUSY) return null;
  throw new Error(answer?.detail ?? "The server failed. Its terminal says why.");
}
