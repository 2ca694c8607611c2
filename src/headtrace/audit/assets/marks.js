// A reviewer's marks. The browser stores only digests and offsets, since any local file may read its storage.
const unstored = new Map();
const markablePlaces = Object.keys(table.markable).map(Number);
// The same answer may be in the log twice, and its marks must count once.
const distinctPlaces = [...new Map(markablePlaces.map((place) => [table.markable[place].key, place])).values()];
const storageKey = (place) => `headtrace marks ${table.markable[place].key}`;
const marksChanged = () => document.dispatchEvent(new Event("marks"));

function storedAt(place) {
  try {
    return unstored.get(storageKey(place)) ?? JSON.parse(localStorage.getItem(storageKey(place))) ?? {};
  } catch {
    return {};
  }
}

// "right", "wrong" or nothing, for each claim of the row.
function marksAt(place) {
  if (!table.markable[place]) return [];
  const stored = storedAt(place);
  return table.markable[place].claims.map(([offsets]) => stored[offsets]);
}

function setMark(place, claim, mark) {
  const stored = { ...storedAt(place), [table.markable[place].claims[claim][0]]: mark };
  try {
    localStorage.setItem(storageKey(place), JSON.stringify(stored));
    unstored.delete(storageKey(place));
  } catch {
    unstored.set(storageKey(place), stored);
  }
  one("#unkept").hidden = !unstored.size;
  marksChanged();
}

function markedClaims() {
  const ofRow = (place) => marksAt(place).map((mark, at) => ({ place, mark, claim: table.markable[place].claims[at] }));
  return distinctPlaces.flatMap(ofRow).filter(({ mark }) => mark);
}

// A mark says only right or wrong. Where the audit agrees, its finer verdict stands.
function labelFor(mark, support) {
  if (mark === "wrong") return support === "contradicted" ? support : "unsupported";
  return support === "no_claim" ? support : "supported";
}

async function saveMarks() {
  const lines = [];
  for (const place of new Set(markedClaims().map(({ place }) => place))) {
    const [{ row, claims }, marks] = [await wholeAt(place), marksAt(place)];
    for (const [at, claim] of claims.entries()) {
      const label = { ...claim, support: labelFor(marks[at], claim.support), is_complete: marks.every(Boolean) };
      if (marks[at]) lines.push(`${row.slice(0, -1)}, ${JSON.stringify(label).slice(1)}\n`);
    }
  }
  const href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
  const download = `${one(".audit").dataset.name.split(".")[0] || "audit"}-marks.jsonl`;
  Object.assign(document.createElement("a"), { href, download }).click();
  URL.revokeObjectURL(href);
}

document.addEventListener("marks", () => {
  const marked = markedClaims();
  const answers = new Set(marked.map(({ place }) => place)).size;
  one("#marked").textContent = marked.length ? `are on ${counted(marked.length, "claim")} of ${counted(answers, "answer")}.` : "will be counted here.";
  one("#save").disabled = !marked.length;
});
addEventListener("storage", marksChanged); // from another tab
one("#save").addEventListener("click", saveMarks);
