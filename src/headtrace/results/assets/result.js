// Choosing a claim or a phrase lights its sentences. Python has cut the text: no offsets here.
(() => {
  const HINT = "Choose a marked phrase to see where it came from. Enter goes to its source, and Enter or Escape comes back.";
  const ROLES = { ".ht-conflict": "disputes", ".ht-missed": "unused", ".ht-nearest": "near" };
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
    const claims = all(".ht-statement");
    const marks = all("[data-shows]"); // in the answer; a claim or a phrase has one in each of its blocks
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

    // A long answer puts the card far from its mark. It is then pinned, and must not cover the mark.
    function keepInSight(card, mark) {
      const holder = card.closest(".ht-cards") ?? card;
      const { top, height } = holder.getBoundingClientRect();
      if (top + Math.min(height, innerHeight * 0.4) <= innerHeight) return;
      holder.classList.add("ht-pinned");
      holder.scrollIntoView({ block: "nearest" }); // in a notebook's own scrolling box, pinning may do nothing
      scrollBy(0, Math.max(0, mark.getBoundingClientRect().bottom + 8 - holder.getBoundingClientRect().top));
    }

    // Gives the start of the sentence that `shown` cites, if the documents' texts are here.
    function light(card, shown = card.querySelector(".ht-where")) {
      const index = card.dataset.card;
      const places = [...card.querySelectorAll(".ht-where")];
      phrases.forEach((phrase) => phrase.setAttribute("aria-pressed", phrase.dataset.phrase === index));
      marks.forEach((mark) => mark.classList.toggle("ht-shown", mark.dataset.shows === index));
      all("[data-card]").forEach((other) => other.classList.toggle("ht-chosen", other === card));
      pieces.forEach((piece, position) => {
        const place = places.find((place) => holds(piece, place));
        piece.className = restingClasses[position];
        if (piece.dataset.key) piece.tabIndex = place ? 0 : -1;
        if (!place) return;
        const role = Object.keys(ROLES).find((name) => place.closest(name));
        piece.className = `ht-lit ht-${ROLES[role] ?? card.dataset.verdict ?? "supported"}`;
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

    function pick(control, mark = control) {
      all(".ht-pinned").forEach((holder) => holder.classList.toggle("ht-pinned", holder.contains(mark)));
      choose(control);
      if (mark.dataset.shows) keepInSight(cardOf(control), mark);
    }

    // A result that was read from JSON has only the quote in the card to go to.
    function visitSource(control) {
      const source = choose(control) ?? cardOf(control).querySelector(".ht-where");
      source?.focus();
    }

    root.classList.add("ht-live");
    root.querySelector(".ht-hint")?.append(HINT);
    const controls = [...phrases, ...claims.map((claim) => claim.querySelector(".ht-said"))];
    for (const control of controls) makeButton(control, () => pick(control), { Enter: () => visitSource(control) });
    // These only spare a mouse the way to the control, so they are no stops for Tab.
    for (const mark of marks.filter((mark) => !mark.matches("[data-phrase], .ht-no_claim"))) {
      const control = controls.find((own) => cardOf(own).dataset.card === mark.dataset.shows);
      mark.addEventListener("click", () => {
        pick(control, mark);
        control.focus({ preventScroll: true });
      });
    }
    for (const claim of claims) {
      claim.addEventListener("click", ({ target }) => target.closest("[role=button], a") || pick(claim.querySelector(".ht-said")));
      // Reaching a claim by Tab chooses it, and coming back from its source keeps the sentence that was shown.
      claim.querySelector(".ht-said").addEventListener("focus", ({ target }) => {
        if (!claim.matches(".ht-chosen")) pick(target);
      });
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
    const wanted = [".ht-contradicted", ".ht-unsupported", ":has(.ht-where)"].map((kind) => `.ht-statement${kind}`);
    const [first] = [...wanted, ".ht-card:has(.ht-conflict)", ".ht-card"].flatMap(all);
    if (chosenControl()) choose(chosenControl());
    else if (first) light(first);
  }

  const wireAll = () => document.querySelectorAll(".headtrace:not(.ht-live)").forEach(wire);
  document.addEventListener("headtrace:added", wireAll);
  wireAll();
})();
