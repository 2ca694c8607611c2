// Filters, search and pages for the list of answers, and what the marks and the slider add to a row.
const PAGE_ROWS = 50;
const NO_DOCUMENTS = "To stay small, this page lacks this answer's documents, so its claims cannot be marked. An audit of fewer rows has them all.";
const [list, controls, pages] = [".rows", ".controls", ".pages"].map((name) => one(`.audit > ${name}`));
const [search, status] = ["[type=search]", "[role=status]"].map((name) => controls.querySelector(name));
const [previous, next] = pages.querySelectorAll("button");
const pageNumber = pages.querySelector("input");
const made = (tag, fields) => Object.assign(document.createElement(tag), fields);
const placeOf = (element) => Number(element.closest(".row").dataset.place);
const radio = (value) => controls.querySelector(`[name=filter][value="${value}"]`);
const LIVE_FILTERS = {
  markable: (place) => place in table.markable,
  marked: (place) => marksAt(place).some(Boolean),
  flagged: wouldBeFlagged,
  changed: (place) => wouldBeFlagged(place) !== wasFlagged(place),
};
const opened = new WeakMap(); // by row: the promise of its whole view
let matches = [];
let page = 1;
let turn = 0; // work that began before the reader's last action is dropped
let isSearching = false;

function placesUnder(value) {
  const isUnder = LIVE_FILTERS[value] ?? ((place) => (table.bits[place] >> value) & 1);
  const places = [];
  for (let place = 0; place < table.bits.length; place++) if (isUnder(place)) places.push(place);
  return places;
}

function offer(value, isOffered, count = isOffered ? placesUnder(value).length : 0) {
  radio(value).parentElement.hidden = !isOffered;
  radio(value).nextElementSibling.textContent = counted(count);
}

async function filter() {
  const own = ++turn;
  const terms = termsOf(search.value);
  isSearching = terms.length > 0;
  if (isSearching) status.textContent = "Searching…";
  const hasTerms = isSearching ? await having(terms) : () => true;
  if (own !== turn) return;
  isSearching = false;
  matches = placesUnder(controls.querySelector("[name=filter]:checked").value).filter(hasTerms);
  await show(1, terms.length ? table.bits.filter((_, place) => hasTerms(place)).length - matches.length : 0);
}

// `elsewhere` counts the rows that have the words, but that the filter leaves out.
async function show(number, elsewhere = 0) {
  const own = ++turn;
  const last = Math.max(1, Math.ceil(matches.length / PAGE_ROWS));
  page = Math.min(Math.max(1, Math.round(number) || 1), last);
  const start = (page - 1) * PAGE_ROWS;
  const places = matches.slice(start, start + PAGE_ROWS);
  const rows = await rowsAt(places);
  if (own !== turn) return;
  list.innerHTML = rows.join("");
  [...list.children].forEach((row, at) => {
    row.dataset.place = places[at];
    row.querySelector("summary > .aside").before(made("span", { className: "tag live" }), made("span", { className: "tag live" }));
    annotate(row);
  });
  const none = search.value.trim() ? "No row under this filter has those words." : "No row is under this filter.";
  status.textContent =
    (rows.length ? `Showing ${counted(start + 1)} to ${counted(start + rows.length)} of ${counted(matches.length)}.` : none) +
    (elsewhere ? ` Choose All for ${counted(elsewhere, "more row")} with those words.` : "");
  pages.hidden = last === 1;
  pages.querySelector("span").textContent = `of ${counted(last)}`;
  Object.assign(pageNumber, { value: page, max: last });
  previous.disabled = page === 1;
  next.disabled = page === last;
}

async function turnTo(number) {
  if (isSearching) return;
  await show(number);
  status.scrollIntoView();
  list.querySelector("summary")?.focus({ preventScroll: true });
}

function annotate(row) {
  const place = placeOf(row);
  const marks = marksAt(place);
  const change = (was, would) => (was === would ? "" : would ? "Would be flagged" : "Would pass");
  const [changed, marked] = row.querySelectorAll("summary > .live");
  changed.textContent = change(wasFlagged(place), wouldBeFlagged(place));
  marked.textContent = marks.some(Boolean) ? `${marks.filter(Boolean).length} of ${marks.length} marked` : "";
  row.querySelectorAll(".marking").forEach((marking, at) => {
    const [, chance, isFlagged] = table.markable[place].claims[at];
    for (const button of marking.querySelectorAll("button")) button.ariaPressed = button.value === marks[at];
    marking.querySelector(".live").textContent = change(isFlagged, wouldFlag(chance, isFlagged));
  });
}

async function fill(row) {
  const [place, inside] = [placeOf(row), row.querySelector(".inside")];
  if (table.markable[place]) {
    inside.innerHTML = (await wholeAt(place)).view;
    inside.querySelectorAll(".ht-statement").forEach((card, at) => card.append(markingFor(place, at)));
    annotate(row);
  } else if (!row.matches(".unjudged")) {
    inside.append(made("p", { className: "aside", textContent: NO_DOCUMENTS }));
  }
  document.dispatchEvent(new Event("headtrace:added"));
}

function markingFor(place, claim) {
  const marking = made("div", { className: "marking", role: "group", ariaLabel: "Your mark on this claim" });
  marking.append("This claim is");
  for (const [value, textContent] of [["right", "Right"], ["wrong", "Wrong"]]) {
    const onclick = () => setMark(place, claim, marksAt(place)[claim] === value ? undefined : value);
    marking.append(made("button", { type: "button", value, textContent, onclick }));
  }
  marking.append(made("span", { className: "tag live" }));
  return marking;
}

function openRow(row) {
  row.open = true;
  if (!opened.has(row)) opened.set(row, fill(row));
  return opened.get(row);
}

// The list stays as it is while the reader marks, so that no row moves from under them.
document.addEventListener("marks", () => {
  const count = markablePlaces.filter(LIVE_FILTERS.marked).length;
  offer("marked", count || radio("marked").checked, count);
  list.querySelectorAll(".row").forEach(annotate);
});
document.addEventListener("threshold", () => {
  const isFollowing = radio("flagged").checked || radio("changed").checked;
  for (const value of ["flagged", "changed"]) offer(value, threshold !== null);
  if (threshold === null && isFollowing) controls.querySelector("[name=filter]").checked = true;
  else if (threshold !== null && !isFollowing) radio("flagged").checked = true;
  filter();
});
list.addEventListener("toggle", ({ target }) => target.matches(".row[open]") && openRow(target), true);
for (const control of [search, controls.querySelector("fieldset")]) control.addEventListener("input", filter);
previous.addEventListener("click", () => turnTo(page - 1));
next.addEventListener("click", () => turnTo(page + 1));
pageNumber.addEventListener("change", () => turnTo(pageNumber.valueAsNumber));
offer("markable", one(".review").dataset.isPartial === "True");
controls.hidden = false;
marksChanged();
filter();
