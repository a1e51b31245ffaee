// Choosing files, by dropping them or with a button, and sending them within the server's limits.

import { el, icon } from "../page/dom.js";
import { post } from "./api.js";
import { server, showFailure } from "./widgets.js";

const FILES_A_REQUEST = 500;

async function filesUnder(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile)
    return [{ name: entry.fullPath.slice(1), file: await new Promise((ok, fail) => entry.file(ok, fail)) }];
  const [reader, found] = [entry.createReader(), []];
  for (let some; (some = await new Promise((ok, fail) => reader.readEntries(ok, fail))).length;) {
    for (const inner of some) found.push(await filesUnder(inner));
  }
  return found.flat();
}

/** `take` is given `[{name, file}]`. A dropped folder gives all its files, named by their paths. */
export function dropZone({ label, hint, multiple = false, accept, take }) {
  const named = (files) => [...files].map((file) => ({ name: file.name, file }));
  const onchange = () => (Promise.resolve(take(named(input.files))).catch(showFailure), (input.value = ""));
  const input = el("input", { type: "file", multiple, accept, onchange });
  const over = (isOver) => (event) => (event.preventDefault(), zone.classList.toggle("over", isOver));
  const ondrop = (event) => {
    over(false)(event);
    const { items, files } = event.dataTransfer;
    const entries = [...items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
    const found = entries.length ? Promise.all(entries.map(filesUnder)) : Promise.resolve(named(files));
    found.then((each) => take(each.flat())).catch(showFailure);
  };
  const zone = el(
    "label.drop",
    { ondragover: over(true), ondragleave: over(false), ondrop },
    icon("upload"),
    el("b", label),
    el("span.quiet", hint),
    input,
  );
  return zone;
}

/** Send `[{part, name, file}]` in as many requests as it takes. `pathAfter(first reply)` is the route for the later ones. */
export async function sendFiles(files, path, pathAfter = () => path, onProgress = () => {}) {
  const room = server.largest_upload - 2 ** 20; // the rest is for the parts' headers
  const tooLarge = files.find(({ file }) => file.size > room);
  if (tooLarge)
    throw new Error(`${tooLarge.name} is larger than ${server.largest_upload / 2 ** 20} MiB, the most for one file.`);
  let first;
  for (let next = 0; next < files.length;) {
    onProgress(next, files.length);
    const [body, from] = [new FormData(), next];
    for (
      let size = 0;
      next < files.length && next - from < FILES_A_REQUEST && (size += files[next].file.size) <= room;
      next++
    ) {
      body.append(files[next].part ?? "documents", files[next].file, files[next].name);
    }
    const reply = await post(first ? pathAfter(first) : path, body);
    first ??= reply;
  }
  return first;
}
