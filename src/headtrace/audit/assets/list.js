// Filters, search and pages for the list of answers. Python has written and escaped every row's markup.
(() => {
  const PAGE_ROWS = 50;
  const ENTITIES = { amp: "&", lt: "<", gt: ">", nbsp: " ", "#34": '"', "#39": "'" };
  const [list, controls, pages] = [".rows", ".controls", ".pages"].map((name) => document.querySelector(`.audit > ${name}`));
  const [search, status] = ["[type=search]", "[role=status]"].map((name) => controls.querySelector(name));
  const [previous, next] = pages.querySelectorAll("button");
  const pageNumber = pages.querySelector("input");
  const { letters } = list.dataset;
  const packRows = Number(list.dataset.packRows);
  const packs = [null, ...document.querySelectorAll("script.pack")];
  const firstPack = list.innerHTML;
  const counted = (number) => number.toLocaleString("en");
  let matches = [];
  let page = 1;
  let turn = 0; // work that began before the reader's last action is dropped
  let isSearching = false;

  function unpack(text) {
    const binary = atob(text);
    const bytes = new Uint8Array(binary.length);
    for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  }

  // Each of these places with its row's markup. Only one pack is unpacked at a time.
  async function* rowsAt(places) {
    let open, rows;
    for (const place of places) {
      const pack = Math.floor(place / packRows);
      if (pack !== open) rows = (pack ? await unpack(packs[pack].textContent) : firstPack).split("<!--row-->");
      open = pack;
      yield [place, rows[place % packRows]];
    }
  }

  const folded = (text) => text.toLowerCase().replace(/\s+/g, " ");
  const textOf = (markup) => markup.replace(/<[^>]*>/g, "").replace(/&(#?\w+);/g, (entity, name) => ENTITIES[name] ?? entity);

  async function filter() {
    const own = ++turn;
    const wanted = controls.querySelector(":checked").value;
    const words = folded(search.value).trim();
    let places = [];
    for (let place = 0; place < letters.length; place++) if (wanted.includes(letters[place])) places.push(place);
    isSearching = Boolean(words);
    if (isSearching) {
      status.textContent = "Searching…";
      const found = [];
      for await (const [place, markup] of rowsAt(places)) {
        if (own !== turn) return;
        if (folded(textOf(markup)).includes(words)) found.push(place);
      }
      if (own !== turn) return;
      places = found;
    }
    isSearching = false;
    matches = places;
    await show(1);
  }

  async function show(number) {
    const own = ++turn;
    const last = Math.max(1, Math.ceil(matches.length / PAGE_ROWS));
    page = Math.min(Math.max(1, Math.round(number) || 1), last);
    const start = (page - 1) * PAGE_ROWS;
    const rows = [];
    for await (const [, markup] of rowsAt(matches.slice(start, start + PAGE_ROWS))) rows.push(markup);
    if (own !== turn) return;
    list.innerHTML = rows.join("");
    status.textContent = rows.length
      ? `Showing ${counted(start + 1)} to ${counted(start + rows.length)} of ${counted(matches.length)}.`
      : "No row under this filter has those words.";
    pages.hidden = last === 1;
    pages.querySelector("span").textContent = `of ${counted(last)}`;
    Object.assign(pageNumber, { value: page, max: last });
    previous.disabled = page === 1;
    next.disabled = page === last;
  }

  async function turnTo(number) {
    if (isSearching) return;
    await show(number);
    const heading = document.getElementById("answers");
    heading.scrollIntoView();
    heading.focus();
  }

  async function showDocuments({ target: row }) {
    const { whole } = row.dataset;
    if (!row.open || !whole) return;
    delete row.dataset.whole;
    row.querySelector(".inside").innerHTML = await unpack(whole);
    document.dispatchEvent(new Event("headtrace:added"));
  }

  list.addEventListener("toggle", showDocuments, true);
  controls.addEventListener("input", filter);
  previous.addEventListener("click", () => turnTo(page - 1));
  next.addEventListener("click", () => turnTo(page + 1));
  pageNumber.addEventListener("change", () => turnTo(pageNumber.valueAsNumber));
  controls.hidden = false;
  filter();
})();
