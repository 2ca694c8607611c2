// Reads what report.py has packed into the page. Python has written and escaped all markup.
const one = (selector) => document.querySelector(selector);
const counted = (number, noun = "") => `${number.toLocaleString("en")}${noun && ` ${noun}${number === 1 ? "" : "s"}`}`;
const loaded = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));
const firstPack = one(".rows > noscript").textContent.split("<!--row-->");

function bytesOf(base64) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(base64);
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}

function unpack(element) {
  const packed = new Response(bytesOf(element.textContent)).body;
  return new Response(packed.pipeThrough(new DecompressionStream("gzip"))).text();
}

async function packed(kind) {
  await loaded;
  return [...document.getElementsByClassName(`packed-${kind}`)];
}

const table = JSON.parse(await unpack(one(".packed-table")));
const wholeAt = async (place) => JSON.parse(await unpack((await packed(`whole-${place}`))[0]));

// The markup of the rows at these places.
function rowsAt(places) {
  const packs = new Map();
  const rowsOf = async (pack) => (await unpack((await packed("pack"))[pack])).split("<!--row-->");
  return Promise.all(places.map(async (place) => {
    if (place < firstPack.length) return firstPack[place];
    const pack = Math.floor((place - firstPack.length) / table.packRows);
    if (!packs.has(pack)) packs.set(pack, rowsOf(pack));
    return (await packs.get(pack))[(place - firstPack.length) % table.packRows];
  }));
}

// They are folded as report_index.py folds words. Quotation marks or a comma around one are no part of it.
function termsOf(query) {
  const words = query.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase().replaceAll("ς", "σ").match(/\S+/g) ?? [];
  return words.map((word) => word.replace(/^["'“„‘«(]+|["'”“’»),.;:?!]+$/g, "") || word);
}

async function readIndexes() {
  const [words, steps] = [await Promise.all((await packed("words")).map(unpack)), await packed("steps")];
  return steps.map((own, at) => ({ words: words[at].split(" "), steps: own.textContent.split(" "), rows: Number(own.dataset.rows) }));
}

function forEachRow(steps, visit) {
  for (let at = 0, row = -1, high = 0; at < steps.length; at++) {
    const code = steps.charCodeAt(at);
    if (code >= 63) visit((row += high * 64 + (code - 63) + 1));
    high = code >= 63 ? 0 : high * 20 + (code - 39);
  }
}

let indexes;

// Gives a test of whether the row at a place has every one of the terms.
async function having(terms) {
  const found = new Uint32Array(table.bits.length); // how many of the first terms each row has
  let first = 0;
  for (const { words, steps, rows } of await (indexes ??= readIndexes())) {
    terms.forEach((term, order) => {
      const count = (row) => found[first + row] === order && found[first + row]++;
      words.forEach((word, at) => word.includes(term) && forEachRow(steps[at], count));
    });
    first += rows;
  }
  return (place) => found[place] === terms.length;
}
