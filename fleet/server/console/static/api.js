// Talks to the HTTP API, and tells the rest of the console when the server is lost or the token is refused.

const TOKEN_KEY = "fleet.token";
const AGAIN_MS = 1000;

/** Sends `lost`, `found` and `refused`. */
export const connection = new EventTarget();

/** The server answered that it will not. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export class Lost extends Error {}

export const token = {
  get: () => localStorage.getItem(TOKEN_KEY),
  set: (value) => (value ? localStorage.setItem(TOKEN_KEY, value) : localStorage.removeItem(TOKEN_KEY)),
};

/** A route's template, with each value escaped. Routes are relative, so that a proxy may serve Fleet under a path. */
export const route = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

function lost(message) {
  connection.dispatchEvent(new CustomEvent("lost", { detail: message }));
  return new Lost(message);
}

export async function request(path, { params = {}, ...options } = {}) {
  const pairs = Object.entries(params).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const query = new URLSearchParams(pairs.filter(([, value]) => value !== "" && value !== null && value !== undefined));
  const headers = { Authorization: `Bearer ${token.get()}`, ...options.headers };
  let response;
  try {
    response = await fetch(`v1/${path}${query.size ? `?${query}` : ""}`, { ...options, headers });
  } catch (error) {
    throw error.name === "AbortError" ? error : lost("The server does not answer.");
  }
  if (response.ok) {
    connection.dispatchEvent(new Event("found"));
    return response;
  }
  const message =
    (await response.json().catch(() => null))?.error?.message ?? `The server answered ${response.status}.`;
  if (response.status > 501 && !options.method) throw lost(message);
  if (response.status === 401) connection.dispatchEvent(new CustomEvent("refused", { detail: message }));
  throw new Refusal(response.status, message);
}

/** A whole number too long for JavaScript keeps its digits, since it may be an id in a call that is to be approved. */
export function parseExactly(text) {
  const isTooLong = (value, source) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source);
  return JSON.parse(
    text,
    /\d{16}/.test(text)
      ? (_, value, context) => (isTooLong(value, context?.source) ? JSON.rawJSON(context.source) : value)
      : null,
  );
}

async function json(path, options) {
  const response = await request(path, options);
  const cutOff = (error) => Promise.reject(error.name === "AbortError" ? error : lost("The reply was cut off."));
  return parseExactly(await response.text().catch(cutOff));
}

export const get = (path, params, signal) => json(path, { params, signal });

export const remove = (path) => json(path, { method: "DELETE" });

export function post(path, body = {}) {
  if (body instanceof FormData) return json(path, { method: "POST", body });
  return json(path, { method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } });
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Call `refresh` until `signal` aborts: at once, and then each time the milliseconds that it returns have passed.
 * It rests while the tab is hidden, and goes on through a lost connection. Call what is returned to refresh now.
 */
export function poll(signal, refresh, onError) {
  let wake = () => {};
  let wanted = false;
  const now = () => {
    wanted = true;
    wake();
  };
  document.addEventListener("visibilitychange", now, { signal });
  (async () => {
    while (!signal.aborted) {
      wanted = false;
      const began = performance.now();
      const ms = await refresh().catch((error) => {
        if (!(error instanceof Lost || signal.aborted)) onError?.(error);
        return error instanceof Lost ? AGAIN_MS : 5 * AGAIN_MS;
      });
      // A slow answer means a busy server, which is then asked less often.
      const rest = Math.max(ms, 2 * Math.min(performance.now() - began, 10_000));
      if (!wanted) await new Promise((resolve) => ((wake = resolve), document.hidden || setTimeout(resolve, rest)));
    }
  })();
  return now;
}

/** Server-sent events, taken up after the last one when the stream breaks. EventSource cannot send a token. */
export async function follow(path, params, signal, onEvent) {
  let after = null;
  while (!signal.aborted) {
    try {
      const response = await request(path, { params: { ...params, after }, signal });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = "", piece; !(piece = await reader.read()).done;) {
        const blocks = (rest + piece.value).split(/\r?\n\r?\n/);
        rest = blocks.pop();
        for (const block of blocks) {
          const fields = Object.fromEntries(
            block.split(/\r?\n/).map((line) => line.match(/^([^:]*):? ?(.*)$/s).slice(1)),
          );
          after = fields.id ?? after;
          if (fields.data) onEvent(fields.event, JSON.parse(fields.data));
        }
      }
    } catch (error) {
      if (error instanceof Refusal) return;
    }
    await sleep(AGAIN_MS);
  }
}

/** Have the browser save a response, under the name that the server gives it or else `name`. */
export async function download(path, params, name = "download") {
  const response = await request(path, { params });
  const given = response.headers.get("Content-Disposition")?.match(/filename\*=UTF-8''(.+)/)?.[1];
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([await response.blob()], { type: "application/octet-stream" }));
  link.download = given ? decodeURIComponent(given) : name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
