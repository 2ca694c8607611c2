// Choosing a claim or a phrase lights its sentences. Python has cut the text: no offsets here.
(() => {
  const HINT = "Choose a marked phrase to see where it came from. Enter goes to its source, and Enter or Escape comes back.";
  const lists = (value, item) => value.split(" ").includes(item);

  // `keys` has what each key does, where that is not the same as a click.
  function makeButton(element, act, keys = {}) {
    element.setAttribute("role", "button");
    element.tabIndex = 0;
    element.addEventListener("click", act);
    element.addEventListener("keydown", (event) => {
      const action = { Enter: act, " ": act, ...keys }[event.key];
      if (!action) return;
      // A notebook has its own shortcuts on these keys.
      event.preventDefault();
      event.stopPropagation();
      action();
    });
  }

  function wire(root) {
    const all = (selector) => [...root.querySelectorAll(selector)];
    const phrases = all("[data-phrase]");
    const cards = all(".ht-card");
    const claims = all(".ht-statement:has(.ht-where)");
    const pane = root.querySelector(".ht-documents");
    const pieces = all("[data-sentences]");
    const restingClasses = pieces.map((piece) => piece.className);
    const holds = (piece, place) => lists(piece.dataset.sentences, place.dataset.sentence);
    const chosenControl = () => all("[data-key]").find((control) => control.dataset.key === root.dataset.chosen);
    const cardOf = (control) => cards[control.dataset.phrase] ?? control.closest("[data-card]");

    // Scrolls the documents alone, so that the answer stays where the reader is.
    function reveal(piece) {
      const top = piece.getBoundingClientRect().top - pane.getBoundingClientRect().top;
      pane.scrollTop += top - pane.clientHeight / 3;
    }

    // Gives the start of the sentence that `shown` cites, if the documents' texts are here.
    function light(card, shown = card.querySelector(".ht-where")) {
      const index = card.dataset.card;
      const places = [...card.querySelectorAll(".ht-where")];
      phrases.forEach((phrase) => phrase.setAttribute("aria-pressed", phrase.dataset.phrase === index));
      [...cards, ...claims].forEach((other) => other.classList.toggle("ht-chosen", other === card));
      pieces.forEach((piece, position) => {
        const place = places.find((place) => holds(piece, place));
        piece.className = restingClasses[position];
        if (piece.dataset.key) piece.tabIndex = place ? 0 : -1;
        if (!place) return;
        piece.className = `ht-lit ht-${place.closest(".ht-conflict") ? "disputes" : card.dataset.verdict}`;
        piece.classList.toggle("ht-exact", lists(piece.dataset.words, index));
        piece.closest("details").open = true;
      });
      const source = shown && pieces.find((piece) => holds(piece, shown));
      if (source) reveal(source);
      return source;
    }

    function choose(control) {
      root.dataset.chosen = control.dataset.key;
      return light(cardOf(control), control.matches(".ht-where") ? control : undefined);
    }

    // A result that was read from JSON has only the quote in the card to go to.
    function visitSource(control) {
      const source = choose(control) ?? cardOf(control).querySelector(".ht-where");
      source?.focus();
    }

    root.classList.add("ht-live");
    root.querySelector(".ht-hint")?.append(HINT);
    for (const control of [...phrases, ...claims.map((claim) => claim.querySelector(".ht-said"))]) {
      makeButton(control, () => choose(control), { Enter: () => visitSource(control) });
    }
    for (const place of pieces.length ? all(".ht-where") : []) makeButton(place, () => visitSource(place));
    for (const source of all(pieces.length ? "[data-sentences][data-key]" : ".ht-where")) {
      source.tabIndex = -1;
      source.addEventListener("keydown", (event) => {
        if (event.key !== "Enter" && event.key !== "Escape") return;
        event.stopPropagation();
        chosenControl()?.focus();
      });
    }

    // Unless the reader has chosen, start on what they most need to see.
    const first = claims.length ? claims : cards;
    if (chosenControl()) choose(chosenControl());
    else if (first.length) light(first.find((card) => card.querySelector(".ht-conflict")) ?? first[0]);
  }

  const wireAll = () => document.querySelectorAll(".headtrace:not(.ht-live)").forEach(wire);
  document.addEventListener("headtrace:added", wireAll);
  wireAll();
})();
