// The slider. It counts in hundredths, and changes no verdict: it only says what would be flagged.
const slider = one("#threshold");
let threshold = null; // while it is null, the audit's own flags count

const wasFlagged = (place) => Boolean(table.bits[place] & 1);
const wouldBeFlagged = (place) => (threshold === null ? wasFlagged(place) : table.lowest[place] < threshold);
const wouldFlag = (chance, isFlagged) => (threshold === null ? isFlagged : chance < threshold);

// A record names its threshold only if one was given. Otherwise that lies between the two kinds of claims.
function auditedThreshold() {
  const chances = (wanted) => table.claims.filter(([, isFlagged]) => isFlagged === wanted).map(([chance]) => chance);
  const between = Math.ceil((Math.max(0, ...chances(true)) + Math.min(100, ...chances(false))) / 2);
  return table.flagBelow === null ? between : Math.round(table.flagBelow * 100);
}

function describeThreshold() {
  const total = (claims) => claims.reduce((sum, [, , count]) => sum + count, 0);
  const claims = total(table.claims.filter(([chance, isFlagged]) => wouldFlag(chance, isFlagged)));
  const answers = table.bits.reduce((sum, _, place) => sum + wouldBeFlagged(place), 0);
  const value = threshold === null ? (table.flagBelow ?? "the audit's threshold") : (threshold / 100).toFixed(2);
  one(".review output").textContent = slider.ariaValueText = value;
  one("#reset").hidden = threshold === null;
  one("#flagging").textContent =
    `${threshold === null ? "The audit flags" : `--flag-below ${value} would flag`} ${counted(claims)} of ` +
    `${counted(total(table.claims), "claim")}, in ${counted(answers, "answer")}.`;
}

function describeAgreement() {
  const marked = markedClaims();
  const [wrong, right] = ["wrong", "right"].map((kind) => marked.filter(({ mark }) => mark === kind));
  const [caught, alarms] = [wrong, right].map((own) => own.filter(({ claim }) => wouldFlag(claim[1], claim[2])).length);
  one("#agreement").textContent = marked.length
    ? `That agrees with ${counted(caught + right.length - alarms)} of your ${counted(marked.length, "mark")}. ` +
      `It flags ${counted(caught)} of ${counted(wrong.length, "wrong claim")}, and ${counted(alarms)} of ${counted(right.length, "right claim")}.`
    : "Mark some claims to see how that agrees with you.";
}

function setThreshold(value) {
  threshold = value;
  slider.value = value ?? auditedThreshold();
  describeThreshold();
  describeAgreement();
  document.dispatchEvent(new Event("threshold"));
}

document.addEventListener("marks", describeAgreement);
slider.addEventListener("input", () => setThreshold(slider.valueAsNumber));
one("#reset").addEventListener("click", () => {
  setThreshold(null);
  slider.focus();
});
setThreshold(null);
