// The report's source of rows: blocks of JSON in the file itself, each parsed when it is first needed.

const PLAIN_LETTERS = { ß: "ss", ø: "o", ł: "l", đ: "d", æ: "ae", œ: "oe", ı: "i" };

/** Without case and accents, as `searchable` in grid/index.py. */
const searchable = (text) =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\u0300-\u036f]/g, "")
    .replace(/[ßøłđæœı]/g, (letter) => PLAIN_LETTERS[letter]);

function searchedText(row) {
  const cited = (cell) => cell.citations.flatMap((citation) => [citation.source, citation.quote]);
  const cells = row.cells.flatMap((cell) => [cell.text, cell.problem, ...cited(cell)]);
  return searchable([row.question, row.run_id, ...row.own, ...cells].join("\n"));
}

export function embeddedSource(blockRows, total) {
  const [elements, blocks, texts] = [document.getElementsByClassName("rows-data"), [], []];
  const wholeFile = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));
  const rowAt = (position) => {
    const block = Math.floor(position / blockRows);
    return (blocks[block] ??= JSON.parse(elements[block].textContent))[position % blockRows];
  };
  return {
    async rows(positions) {
      if (positions.some((position) => position >= blockRows)) await wholeFile;
      return positions.map(rowAt);
    },
    async matches({ mark, words, order }) {
      await wholeFile;
      const wanted = searchable(words).split(/\s+/).filter(Boolean);
      const hasWords = (row) => wanted.every((word) => (texts[row.position] ??= searchedText(row)).includes(word));
      const all = Array.from({ length: total }, (_, position) => rowAt(position));
      const found = all.filter((row) => (!mark || row.marks.includes(mark)) && hasWords(row));
      if (order) found.sort((a, b) => b[order] - a[order]);
      return found.map((row) => row.position);
    },
  };
}
