// A quote, highlighted in the text around it. Lines stay lines, and rows of the form "a | b" become a table again.

import { el, icon, outLink } from "./dom.js";

const isTableRow = (line) => / \| |^\|.*\|\s*$/.test(line);
const isTableRule = (line) => /^[\s|:-]+$/.test(line) && line.includes("--");

/** The pieces of `text` between separators, each with the offset at which it starts. */
function piecesOf({ text, start }, separator) {
  return text.split(separator).map((piece) => {
    start += piece.length + separator.length;
    return { text: piece, start: start - piece.length - separator.length };
  });
}

function cellsOf(line) {
  if (!line.text.startsWith("|")) return piecesOf(line, " | ");
  return piecesOf(line, "|").slice(1, /\|\s*$/.test(line.text) ? -1 : undefined);
}

export function passageText({ before, quote, after, columns }) {
  const [from, to] = [before.length, before.length + quote.length];
  const marked = ({ text, start }) => {
    const [a, b] = [from, to].map((offset) => Math.max(offset - start, 0));
    return [text.slice(0, a), text.slice(a, b).trim() ? el("mark", text.slice(a, b)) : text.slice(a, b), text.slice(b)];
  };
  const blocks = [];
  for (const line of piecesOf({ text: before + quote + after, start: 0 }, "\n")) {
    const tabular = isTableRow(line.text);
    if (blocks.at(-1)?.tabular !== tabular) blocks.push({ tabular, lines: [] });
    if (!(tabular && isTableRule(line.text))) blocks.at(-1).lines.push(line);
  }
  return blocks.map(({ tabular, lines }) => {
    if (!lines.length) return null;
    if (!tabular)
      return el(
        "p.text",
        lines.map((line, index) => [index > 0 && "\n", marked(line)]),
      );
    const hasQuote = lines[0].start <= from && from <= lines.at(-1).start + lines.at(-1).text.length;
    const isHead = (line) => columns && line.text.trim() === columns.trim();
    const head = columns && hasQuote && !lines.some(isHead) ? [{ text: columns, start: Infinity }] : [];
    const cell = (line) => (piece) => el(isHead(line) && piece.text.trim() ? "th" : "td", marked(piece));
    return el(
      "table",
      [...head, ...lines].map((line) => el("tr", cellsOf(line).map(cell(line)))),
    );
  });
}

/** A web page opens at the quote, and a PDF on the web at its page. */
function quoteAddress({ source, place, quote }) {
  const page = place.match(/^pages? (\d+)/);
  const words = encodeURIComponent(quote.toWellFormed().split(/\s+/, 8).join(" ")).replaceAll("-", "%2D");
  return source.split("#")[0] + (page ? `#page=${page[1]}` : `#:~:text=${words}`);
}

export function centreQuote(box) {
  const mark = box.querySelector("mark");
  if (mark) box.scrollTop += mark.getBoundingClientRect().top - box.getBoundingClientRect().top - box.clientHeight / 3;
}

export function citationView(citation) {
  const { source, place, problem, quote } = citation;
  if (problem) {
    const caption = el("figcaption", el("b", `Rejected: ${problem}`), el("span.quiet", source));
    return el(
      "figure.source",
      { "data-status": "unsupported" },
      caption,
      el("div.passage", el("p.text", el("s", quote))),
    );
  }
  const caption = el(
    "figcaption",
    icon("file"),
    el("b", outLink(quoteAddress(citation), source)),
    el("span.quiet", place),
  );
  const box = el(
    "div.passage",
    { tabindex: 0, role: "group", "aria-label": `Text of ${source}` },
    passageText(citation),
  );
  return el("figure.source", caption, box);
}
