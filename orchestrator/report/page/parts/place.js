// One's place in a view: what is open, how much of each list is shown, the scroll positions and the focus.
// Each entry of the browser's history has a place of its own, so Back and Forward return to it.

const PLACES_KEY = `mlmatrix places ${location.pathname}`;
const MAX_STORED_PLACES = 100;
const places = storedPlaces();
let place = { sections: {} };

/** The places outlive the page, since a link to a log or an artifact leaves it. A sandboxed frame has no storage. */
function storedPlaces() {
  try {
    return new Map(JSON.parse(sessionStorage.getItem(PLACES_KEY)));
  } catch {
    return new Map();
  }
}

function storePlaces() {
  try {
    sessionStorage.setItem(PLACES_KEY, JSON.stringify([...places].slice(-MAX_STORED_PLACES)));
  } catch {
    // The place is then kept only while the page stays open.
  }
}

/** Takes up the place of the current entry of the history. A new entry gets `initial`. */
function enterPlace(initial = { sections: {} }) {
  if (!places.has(history.state)) {
    history.replaceState(`${Date.now()} ${Math.random()}`, "");
    places.set(history.state, initial);
  }
  place = places.get(history.state);
}

function notePosition(view) {
  place.scroll = scrollY;
  place.boxes = scrollBoxes(view).map((box) => [box.scrollLeft, box.scrollTop]);
  place.focus = controls(view).indexOf(document.activeElement);
}

function restorePosition(view) {
  scrollBoxes(view).forEach((box, number) => place.boxes?.[number] && box.scrollTo(...place.boxes[number]));
  if (document.activeElement.id !== "search") (controls(view)[place.focus] ?? view).focus({ preventScroll: true });
  scrollTo(0, place.scroll ?? 0);
}

function scrollBoxes(view) {
  return [...view.querySelectorAll("pre, .scroll")];
}

function controls(view) {
  return [...view.querySelectorAll("a, button, select, summary")];
}
