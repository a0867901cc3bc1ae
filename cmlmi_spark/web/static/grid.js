// Selecting and answering, by keyboard, mouse or touch: on a grid, in review, and on an image's page.
import { QUESTION, answer, catchUp, goToReview, learn, mark, questions, saved, skip, undo } from "./answers.js";
import { wordsMeant } from "./forms.js";
import { address, onSubmit, post, tell } from "./server.js";

const MOST_EXAMPLES = 48;
const DOUBLE_CLICK_MS = 500;
const find = (selector) => document.querySelector(selector);
const tiles = [...document.querySelectorAll(".tile")];
const [bar, round, closer, add, toast] = ["#selection", "#round", "#closer", "#add", "#toast"].map(find);
const box = (tile) => tile.querySelector(".pick input");
const selected = () => tiles.filter((it) => box(it).checked);
const open = () => tiles.filter((it) => it.dataset.answer === "withdrawn" && !it.querySelector(".values [data-answer=yes]"));
const focus = (tile) => tile?.querySelector("a, button").focus();
let anchor;
let enlarged;
let absent = []; // The pictures of another page that Undo has brought back.
let isLeaving = false;
let takingBack;

// With `replaces`, an answer counts only where that is what stands.
function say(elements, said, { words, replaces } = {}) {
  const about = ({ dataset }) => (words ?? [dataset.word]).map((word) => ({ image: dataset.image, word, answer: said, replaces }));
  return answer(elements.flatMap(about));
}

// Selection

function select(some, isOn = true) {
  for (const tile of some) box(tile).checked = isOn;
  const count = selected().length;
  bar.hidden = !count;
  bar.querySelector("strong").textContent = `${count} selected`;
}

function toggle(tile, isOn, isRange) {
  const ends = [isRange ? (anchor ?? tile) : tile, tile].map((it) => tiles.indexOf(it));
  select(tiles.slice(Math.min(...ends), Math.max(...ends) + 1), isOn);
  anchor = tile;
}

// As a picture's lens does, it keeps the words and the filters.
function findMore(some) {
  const lens = some[0]?.querySelector(".like");
  if (!lens) return;
  const kept = [...new URL(lens.href).searchParams].filter(([name]) => name !== "like");
  location = address("/", [...kept, ...some.slice(0, MOST_EXAMPLES).map((it) => ["like", it.dataset.image])]);
}

bar.elements.all.onclick = () => select(tiles);
bar.elements.clear.onclick = () => select(tiles, false);
bar.elements.more?.addEventListener("click", () => findMore(selected()));
bar.addEventListener("submit", async (event) => {
  event.preventDefault();
  const [some, said] = [selected(), event.submitter.value];
  const words = await wordsMeant(bar.elements.word);
  const reply = words && (await say(some, said, { words }));
  if (!reply) return;
  select(some, false);
  focus(some.at(-1));
  if (reply.new_words.length && said === "yes") goToReview(reply.new_words[0]);
});
addEventListener("pageshow", () => {
  isLeaving = false;
  select([]);
});

// Review

function following(tile) {
  if (absent.length) return absent[absent.indexOf(tile) + 1];
  const rest = round ? open() : tiles;
  return rest.find((it) => tiles.indexOf(it) > tiles.indexOf(tile)) ?? (round && rest[0]);
}

function advance(tile) {
  const next = following(tile);
  if (next) closer.open ? enlarge(next) : focus(next);
  else if (closer.open) shrink();
  else find("#next")?.focus();
}

function enlarge(tile) {
  enlarged = tile;
  const { image, word } = tile.dataset;
  Object.assign(closer.dataset, { image, word });
  Object.assign(closer.querySelector("img"), { src: address("/thumbnail", { name: image, size: "large" }), alt: image });
  closer.querySelector("strong").textContent = `${word}?`;
  mark(closer, tile.dataset.answer);
  closer.append(toast); // Nothing outside an open dialog can be pressed.
  if (!closer.open) closer.showModal();
}

function shrink() {
  closer.close();
  find("#dock").prepend(toast);
  if (round) open().length ? focus(absent.length ? open()[0] : enlarged) : find("#next").focus();
  absent = [];
}

closer.querySelector("[name=close]").onclick = shrink;
closer.addEventListener("close", () => !closer.open && closer.contains(toast) && shrink());

// At once, so that the next key is about the picture whose answer is undone.
document.addEventListener("undo", ({ detail: undone }) => {
  if (isLeaving === "loading") stop();
  isLeaving = false;
  select(tiles, false);
  const showing = ({ image }) => (round ? [] : [...tiles, add].filter((it) => it?.dataset.image === image));
  const here = [...undone.flatMap(questions), ...undone.flatMap(showing)].find((it) => it !== closer);
  const wasAbsent = absent.length;
  absent = here ? [] : undone.map((dataset) => ({ dataset }));
  if (!here || (closer.open && !wasAbsent)) return enlarge(here ?? absent[0]);
  if (closer.open) shrink();
  here.closest("details")?.setAttribute("open", "");
  focus(here);
});

round?.addEventListener("click", ({ target }) => {
  if (!target.value) return;
  if (open().length) say(open(), target.value, { replaces: "withdrawn" });
  catchUp();
  find("#next").focus();
});
round?.addEventListener("submit", async (event) => {
  event.preventDefault();
  isLeaving = "saving";
  if (!(await saved()) || !isLeaving) return;
  if (open().length) skip(open().map(({ dataset: { image, word } }) => ({ image, word })));
  if (!(await saved()) || !isLeaving) return;
  isLeaving = "loading";
  tell("Choosing the next questions…", "busy");
  location = round.action;
});
onSubmit(find("#draw"), async ({ precision }) => {
  await post("/api/check", { precision: precision.valueAsNumber });
  location.reload();
});
if (round) tiles[0].querySelector("a").focus({ preventScroll: true });

add?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const words = await wordsMeant(add.elements.word);
  if (words && (await say([add], "yes", { words }))) add.reset();
});

// A field's values. Only the server knows which of them a yes or its undoing has replaced.

const values = find("#values");
if (values) document.addEventListener("undo", () => queueMicrotask(catchUp));

function chooseValue(button) {
  if (!button) return;
  const tile = button.closest(".tile");
  say([button], "yes");
  catchUp();
  advance(tile);
}

async function typeValue(input) {
  const [word] = (await wordsMeant({ value: `${values.dataset.field}:${input.value.trim()}` })) ?? [];
  if (!word) return;
  const { image } = input.closest(".tile").dataset;
  let button = questions({ image, word }).find((it) => it.matches("button"));
  if (!button) {
    button = Object.assign(document.createElement("button"), { value: "yes", textContent: word.replace(`${values.dataset.field}:`, "") });
    Object.assign(button.dataset, { image, word, answer: "withdrawn" });
    input.before(button);
  }
  input.value = "";
  chooseValue(button);
}

for (const input of document.querySelectorAll(".values input")) {
  input.addEventListener("keydown", ({ key }) => {
    if (key === "Escape") focus(input.closest(".tile"));
    else if (key === "Enter" && input.value.trim()) typeValue(input);
  });
}

// Mouse and touch

// A double click on a button is one click. Some phones do not count taps.
let pressed = { time: -Infinity };
document.addEventListener(
  "click",
  (event) => {
    const button = event.target.closest("button");
    const isRepeat = event.detail > 1 || (button === pressed.button && matchMedia("(pointer: coarse)").matches);
    if (!button || !event.detail) return;
    if (!isRepeat || event.timeStamp - pressed.time > DOUBLE_CLICK_MS) return (pressed = { button, time: event.timeStamp });
    clearTimeout(takingBack);
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

document.addEventListener("click", (event) => {
  const { target } = event;
  const [tile, button] = [target.closest(".tile"), target.closest("button")];
  const question = target.closest("#closer") ? enlarged : target.closest(QUESTION);
  if (button?.matches(".values > *")) chooseValue(button);
  else if (button?.value && question) {
    const takeBack = () => say([question], "withdrawn", { replaces: button.value });
    if (question.dataset.answer !== button.value || closer.open) say([question], button.value);
    else takingBack = setTimeout(takeBack, event.detail ? DOUBLE_CLICK_MS : 0);
    if (closer.open) advance(question);
  } else if (button?.matches("[data-selects]")) {
    const some = [...button.closest("section").querySelectorAll(".tile")].filter((it) => it.checkVisibility());
    select(some, !some.every((it) => box(it).checked));
  } else if (button?.dataset.learns) learn(JSON.parse(button.dataset.learns));
  else if (target.matches(".pick input")) toggle(tile, target.checked, event.shiftKey);
  else if (tile && target.closest("a:not(.like)") && !event.ctrlKey && !event.metaKey) {
    const isByPointer = event.detail > 0;
    if (isByPointer && (event.shiftKey || selected().length)) toggle(tile, !box(tile).checked, event.shiftKey);
    else if (round) enlarge(tile);
    else return;
    event.preventDefault();
  }
});

// Keyboard

// Tab passes a grid in a few stops, and the arrows move within it.
function rove(current) {
  for (const tile of tiles) {
    for (const it of tile.querySelectorAll("a, button, input")) it.tabIndex = tile === current ? 0 : -1;
  }
}
rove(tiles[0]);
document.addEventListener("focusin", ({ target }) => target.closest(".tile") && rove(target.closest(".tile")));

function neighbour(tile, key) {
  const shown = tiles.filter((it) => it.checkVisibility());
  const sign = key === "arrowleft" || key === "arrowup" ? -1 : 1;
  if (key === "arrowleft" || key === "arrowright") return shown[shown.indexOf(tile) + sign];
  const { x, y } = tile.getBoundingClientRect();
  const distance = (it) => 1000 * Math.abs(it.getBoundingClientRect().y - y) + Math.abs(it.getBoundingClientRect().x - x);
  const beyond = shown.filter((it) => sign * (it.getBoundingClientRect().y - y) > 1);
  return beyond.sort((a, b) => distance(a) - distance(b))[0];
}

function sayByKey(said, target, tile) {
  if (selected().length && !round) return bar.querySelector(`[value=${said}]`).click();
  if (selected().length) return say(selected(), said).then((reply) => reply && select(tiles, false));
  if (values && tile && said === "yes" && !closer.open) return chooseValue(target.closest(".values button") ?? tile.querySelector(".values button"));
  const question = closer.open ? tile : (target.closest(QUESTION) ?? tile?.querySelector(QUESTION) ?? find("#sought"));
  if (!question) return;
  say([question], said);
  const nextTag = tile && question !== tile && question.nextElementSibling;
  if (nextTag) focus(nextTag);
  else if (tile) advance(tile);
}

// Returns false for a key that it leaves to the browser.
function obey(key, { target, shiftKey }) {
  const tile = closer.open ? enlarged : target.closest(".tile");
  const chosen = selected().length ? selected() : tile ? [tile] : [];
  if (key === "y" || key === "n") sayByKey(key === "y" ? "yes" : "no", target, tile);
  else if (key === "u") undo();
  else if (key.startsWith("arrow") && tile && !absent.length) {
    const next = neighbour(tile, key);
    if (next && shiftKey) select([tile, next]);
    if (next) closer.open ? enlarge(next) : focus(next);
    else if (key === "arrowright") (find("#next") ?? find("a[rel=next]"))?.focus();
  } else if (closer.open) return false;
  else if (values && tile && /^[1-9]$/.test(key)) chooseValue(tile.querySelectorAll(".values button")[key - 1]);
  else if (values && tile && key === "t") tile.querySelector(".values input").focus();
  else if (key === " " && tile && target.matches("a")) toggle(tile, !box(tile).checked, shiftKey);
  else if (key === "a") select(tiles.filter((it) => it.checkVisibility()));
  else if (key === "escape") select(tiles, false);
  else if (key === "l") chosen.length ? findMore(chosen) : find("a.more")?.click();
  else if (key === "t") {
    select(chosen);
    (add ?? bar).elements.word.select();
  } else if (key === "?") find("#keys").showModal();
  else return false;
}

document.addEventListener(
  "keydown",
  (event) => {
    const key = event.key?.toLowerCase() ?? "";
    const isTyping = event.target.matches("input:not([type=checkbox])");
    if (isTyping && key === "escape" && bar.contains(event.target)) return focus(selected().at(-1));
    if (isTyping || event.altKey || find("dialog[open]:not(#closer)")) return;
    const isShortcut = event.ctrlKey || event.metaKey;
    if (isShortcut ? key !== "z" || event.shiftKey : event.repeat && !key.startsWith("arrow")) return;
    if (obey(isShortcut ? "u" : key, event) !== false) event.preventDefault();
  },
  { capture: true },
);
