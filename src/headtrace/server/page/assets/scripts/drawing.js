// Puts the server's markup on the page. While an answer grows, the reader's choice, focus and place stay.
import { byId, element } from "./dom.js";

const holder = byId("answer");
const [thinking, tail] = [element("p", "thinking"), element("p", "tail")];
const find = (key) => [...holder.querySelectorAll("[data-key]")].find((control) => control.dataset.key === key);

export function startAnew() {
  thinking.textContent = tail.textContent = "";
  holder.replaceChildren(thinking, tail);
}

export function draw(event) {
  if (event.thought) thinking.append(event.thought);
  if (event.html) replace(event.html);
  tail.textContent = event.tail ?? "";
}

function replace(html) {
  const focused = holder.contains(document.activeElement) ? document.activeElement : null;
  const top = focused?.getBoundingClientRect().top;
  const chosen = holder.querySelector(".headtrace")?.dataset.chosen;
  const scrolled = holder.querySelector(".ht-documents")?.scrollTop;
  const folds = [...holder.querySelectorAll("summary")].map((summary) => [summary.dataset.key, summary.parentElement.open]);

  holder.innerHTML = html;
  (holder.querySelector(".ht-judged") ?? holder.querySelector(".ht-statements") ?? holder).append(tail);
  if (chosen) holder.querySelector(".headtrace").dataset.chosen = chosen;
  document.dispatchEvent(new Event("headtrace:added"));
  if (!chosen && !focused) return;

  for (const [key, open] of folds) find(key)?.parentElement.toggleAttribute("open", open);
  holder.querySelector(".ht-documents").scrollTop = scrolled;
  const again = focused && find(focused.dataset.key);
  again?.focus({ preventScroll: true });
  if (again && top >= 0 && top < innerHeight) scrollBy(0, again.getBoundingClientRect().top - top);
}
