// One key marks the claim in focus and goes on to the next, across rows and pages.
const cardsOf = (row) => [...row.querySelectorAll(".ht-statement:has(.marking)")];
let pressed = Promise.resolve(); // keys wait their turn, so that a quick second one acts on the next claim

function focusOn(card) {
  card.querySelector(".ht-said").focus({ preventScroll: true });
  card.scrollIntoView({ block: "nearest" });
}

// `step` is 1 or -1. Without a claim in focus, it begins at the row in focus, or else at the top of the page.
async function move(step, card) {
  const row = document.activeElement.closest(".row");
  const beside = card && cardsOf(row)[cardsOf(row).indexOf(card) + step];
  if (beside) return focusOn(beside);
  let at = row ? matches.indexOf(placeOf(row)) + (card ? step : 0) : (page - 1) * PAGE_ROWS;
  while (at in matches && !table.markable[matches[at]]) at += step;
  if (!(at in matches) || isSearching) return;
  const place = matches[at];
  if (Math.floor(at / PAGE_ROWS) + 1 !== page) await show(Math.floor(at / PAGE_ROWS) + 1);
  const wanted = list.querySelector(`[data-place="${place}"]`);
  if (!wanted) return; // the reader has changed the filter meanwhile
  await openRow(wanted);
  if (card) row.open = false;
  wanted.scrollIntoView();
  focusOn(cardsOf(wanted).at(step > 0 ? 0 : -1));
}

async function press(key) {
  const card = document.activeElement.closest(".ht-statement:has(.marking)");
  if (key === "j" || key === "k") return move(key === "j" ? 1 : -1, card);
  if (!card) return;
  setMark(placeOf(card), cardsOf(card.closest(".row")).indexOf(card), { r: "right", w: "wrong" }[key]);
  if (key !== "u") await move(1, card);
}

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isTyping = event.target.matches("[type=search], [type=number]");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !/^[jkrwu]$/.test(key)) return;
  event.preventDefault();
  // A key that is held down must not mark claims that nobody has read.
  if (!event.repeat || "jk".includes(key)) pressed = pressed.then(() => press(key));
});
