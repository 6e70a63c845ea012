// The reader's place on a page: how far it is scrolled, and choices such as which lists are unfolded.
// It is kept in the history entry, so Back and a reload return to it, and a link starts afresh.
// The browser restores a scroll position by itself only if the page is that long as it loads, and these fill later.

const SETTLE_MS = 200;
const place = { ...history.state };
let [returningTo, timer] = [place.scrollY, null];

export const recall = (name) => place[name];

export function remember(name, value) {
  place[name] = value;
  history.replaceState(place, "");
}

/** Scrolls back to the place after each drawing, until the page `isComplete` or the reader has moved. */
export function returnToPlace(isComplete) {
  if (returningTo) scrollTo(scrollX, returningTo);
  if (isComplete) returningTo = null;
}

const noteScroll = () => returningTo || remember("scrollY", scrollY);

for (const move of ["wheel", "pointerdown", "keydown"]) {
  addEventListener(move, () => (returningTo = null), { passive: true });
}
addEventListener("click", noteScroll, { capture: true });
// Browsers limit how often a page may write its history entry.
addEventListener("scroll", () => {
  clearTimeout(timer);
  timer = setTimeout(noteScroll, SETTLE_MS);
});
