// What is on screen is kept in the address, as #PATH?NAME=VALUE, so that links, reloads and Back all work.

export function address() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { path, params: Object.fromEntries(new URLSearchParams(query)) };
}

export function addressOf(path, params = {}) {
  const given = Object.entries(params).filter(([, value]) => value !== "" && value !== null && value !== undefined);
  return `#${path}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

/** Change some parameters. With `step`, Back undoes it. The browser sends no `hashchange` for this. */
export function remember(changes, { step = false } = {}) {
  const { path, params } = address();
  const next = addressOf(path, { ...params, ...changes });
  if (next !== (location.hash || "#")) history[step ? "pushState" : "replaceState"](null, "", next);
}

/** Call `action` when Back or a link changes the parameters of this path. */
export function onParams(action, signal) {
  const { path } = address();
  addEventListener("hashchange", () => address().path === path && action(), { signal });
}
