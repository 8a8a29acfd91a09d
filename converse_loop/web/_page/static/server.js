// Requests to the app, and what their failures mean.

import {inTab} from "./saved.js";

const UNREACHABLE = "The server cannot be reached.";

/** Reports "reached", "lost" and "refused", after which the user may have to sign in again. */
export const connection = new EventTarget();
const report = (what) => connection.dispatchEvent(new Event(what));

/** `status` is 0 where the app gave no answer. */
export class Failure extends Error {
  constructor(message, status = 0, mayRetry = status === 0) {
    super(message);
    Object.assign(this, {status, mayRetry});
  }

  get isRefusal() {
    return this.status === 401 || this.status === 403;
  }
}

export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");

function lost() {
  report("lost");
  throw new Failure(UNREACHABLE);
}

async function request(method, path, body) {
  const token = inTab.get("token");
  const headers = {"Content-Type": "application/json", ...token && {Authorization: token}};
  const response = await fetch(path, {method, headers, body: body && JSON.stringify(body)}).catch(lost);
  const said = response.ok ? {} : await response.json().catch(() => ({}));
  if (response.status >= 502 && !said.error) lost();  // A gateway has answered in the app's place.
  report("reached");
  if (response.ok) return response;
  const message = said.error ?? said.message ?? `Error ${response.status}.`;
  const failure = new Failure(message, response.status, response.headers.has("Retry-After"));
  if (failure.isRefusal) report("refused");
  throw failure;
}

export const call = async (method, path, body) => (await request(method, path, body)).json().catch(lost);
export const get = (path) => call("GET", path);

/** Start a run. Once the server has taken it, this gives its events, of which the last is the result. */
export const run = async (body) => eventsOf(await request("POST", "view/run", body));

// EventSource can neither post nor send a token, so the stream is read here.
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read().catch(lost)).done;) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data:"))) {
      const event = JSON.parse(line.slice(5));
      if (event.type === "error") throw new Failure(event.error, event.status);
      yield event;
      if (event.type === "result") return;
    }
  }
  lost();
}
