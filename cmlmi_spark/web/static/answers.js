// Saving answers in order, undoing them, and following the learning that they start.
import { address, ask, complain, post, tell } from "./server.js";

const UNDO_STEPS = 50;
const undoKey = `undo ${document.body.dataset.root}`;
const UNDO = { label: "Undo", run: undo };
export const QUESTION = "[data-image][data-word]";
const states = new Map();
let steps = [];
let saving = Promise.resolve();
let nUnsaved = 0;
let nFailures = 0;
let watching;
let nRefreshes = 0;
let last = {};

const counted = (count) => `${count} picture${count === 1 ? "" : "s"}`;

// Whether all that were still on their way have arrived.
export async function saved() {
  const before = nFailures;
  await saving;
  return nFailures === before;
}

export function questions({ image, word }) {
  const all = [...document.querySelectorAll(QUESTION)];
  return all.filter((it) => it.dataset.image === image && it.dataset.word === word);
}

export function mark(element, answer) {
  element.dataset.answer = answer;
  if (element.matches("button")) element.ariaPressed = answer === "yes";
  for (const button of element.querySelectorAll(".answers button")) button.ariaPressed = button.value === answer;
}

const show = (question, answer) => questions(question).forEach((element) => mark(element, answer));
const shown = (question) => questions(question)[0]?.dataset.answer ?? "withdrawn";

// What the server last said of a question, and how many answers to it are on their way.
function stateOf(question) {
  const key = JSON.stringify([question.image, question.word]);
  if (!states.has(key)) states.set(key, { stands: shown(question), nUnsaved: 0 });
  return states.get(key);
}

function settle(question) {
  const { stands, nUnsaved } = stateOf(question);
  if (!nUnsaved) show(question, stands);
}

function offerUndo() {
  for (const button of document.querySelectorAll("[data-undoes]")) button.disabled = !steps.length;
}

function inTurn(job) {
  nUnsaved += 1;
  offerUndo();
  saving = saving
    .then(job)
    .catch((error) => {
      nFailures += 1;
      complain(error);
    })
    .finally(() => {
      nUnsaved -= 1;
      sessionStorage.setItem(undoKey, JSON.stringify(steps.filter((it) => it.undo).slice(-UNDO_STEPS)));
      offerUndo();
      if (!nUnsaved) watch(true);
    });
  return saving;
}

async function send(path, body) {
  const reply = await post(path, body);
  for (const it of reply.standing) {
    stateOf(it).stands = it.answer;
    settle(it);
  }
  return reply;
}

// The answers show at once, and once the job is done only what the server has acknowledged does.
function change(answers, job) {
  for (const it of answers) {
    stateOf(it).nUnsaved += 1;
    show(it, it.answer);
  }
  return inTurn(() =>
    job().finally(() => {
      for (const it of answers) {
        stateOf(it).nUnsaved -= 1;
        settle(it);
      }
    }),
  );
}

function described(said, { undo, new_words }) {
  const [words, images] = ["word", "image"].map((key) => [...new Set(undo.map((it) => it[key]))]);
  const what = words.length > 1 ? `${words.length} words` : `${new_words.length ? "the new word " : ""}“${words}”`;
  return `${{ yes: "Yes to", no: "No to", withdrawn: "Took back" }[said]} ${what} on ${counted(images.length)}`;
}

// Gives the server's reply, or nothing if they were not saved.
export function answer(answers) {
  const step = { before: answers.map((it) => ({ ...it, answer: shown(it) })) };
  steps.push(step); // Now, since Undo may be pressed before the reply comes.
  return change(answers, async () => {
    try {
      const reply = await send("/api/answers", { answers });
      if (reply.recorded) Object.assign(step, { text: described(answers[0].answer, reply), undo: reply.undo });
      const overruled = [...new Set(reply.overruled.map((it) => `${it.by}’s ${it.answer}`))].join(" and ");
      const nLeft = reply.standing.filter((it) => it.answer !== answers[0].answer).length;
      const notes = [step.text, overruled && `That overrules ${overruled}`, nLeft && `${counted(nLeft)} had been answered already`];
      tell(notes.filter(Boolean).join(". "), "news", step.undo && UNDO);
      return reply;
    } finally {
      if (!step.undo) steps = steps.filter((it) => it !== step);
    }
  });
}

export const skip = (questions) => inTurn(() => post("/api/skips", { questions }));

export function undo() {
  const step = steps.pop();
  if (!step) return tell("There is nothing to undo.");
  const answers = step.undo ?? step.before;
  document.dispatchEvent(new CustomEvent("undo", { detail: answers }));
  return change(answers, async () => {
    if (!step.undo) return;
    const { recorded } = await send("/api/answers", { answers: step.undo }).catch((error) => {
      if (!(error.status < 500)) steps.push(step); // It may work another time.
      throw error;
    });
    const spared = step.undo.length - recorded;
    const rest = spared ? `, but for ${counted(spared)} answered again since` : "";
    tell(`Undone: ${step.text}${rest}`, "news", steps.length ? { ...UNDO, label: "Undo more" } : undefined);
  });
}

// A page that was left for a while may lack answers: the person's own, or a colleague's.
export function catchUp() {
  const asked = [...document.querySelectorAll(QUESTION)].map(({ dataset: { image, word } }) => ({ image, word }));
  if (asked.length) saving = saving.then(() => send("/api/standing", { questions: asked.slice(0, 1000) })).catch(() => {});
}

// Parts of a page that the server draws again.
async function refresh() {
  const turn = ++nRefreshes;
  for (const part of document.querySelectorAll("[data-live]")) {
    const response = await fetch(part.dataset.live);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById(part.id);
    if (!fresh || turn !== nRefreshes) continue;
    part.dataset.live = fresh.dataset.live ?? part.dataset.live;
    if (fresh.innerHTML !== part.innerHTML) part.replaceChildren(...fresh.childNodes);
  }
}

export const learn = (words) =>
  inTurn(async () => {
    await post("/api/learning", { words });
    if (!words.length) tell("Preparing search by example…", "busy");
    last.learning = words.length ? words : [""];
  });

async function watch(hasChanged) {
  clearTimeout(watching);
  try {
    const [before, now] = [last, (last = await ask("/api/learning"))];
    const finished = (before.learning ?? []).filter((word) => !now.learning.includes(word));
    const failed = finished.find((word) => word in now.failed);
    if (failed !== undefined) {
      const again = { label: "Try again", run: () => learn(failed ? [failed] : []) };
      tell(`Could not ${failed ? `learn “${failed}”` : "get ready"}. ${now.failed[failed]}`, "error", again);
    } else if (finished.length && document.querySelector("[data-reloads], [data-learns='[]']")) location.reload();
    if (hasChanged || finished.length || (!now.learning.length && document.querySelector("[data-live] .busy"))) await refresh();
    clearTimeout(watching);
    if (now.learning.length) watching = setTimeout(watch, 600);
  } catch {
    watching = setTimeout(watch, 5000); // The next answer says so, if the server is still away.
  }
}

// The page may have been drawn just before its word was learned.
if (document.querySelector("[data-reloads]") && document.querySelector("[data-live] .busy")) {
  last.learning = [new URLSearchParams(location.search).get("word")];
}
watch();

function loadSteps() {
  steps = JSON.parse(sessionStorage.getItem(undoKey) ?? "[]");
  offerUndo();
}
loadSteps();
for (const button of document.querySelectorAll("[data-undoes]")) button.onclick = undo;

if (performance.getEntriesByType("navigation")[0]?.type === "back_forward") catchUp();
addEventListener("pageshow", ({ persisted }) => persisted && loadSteps());
document.addEventListener("visibilitychange", () => document.hidden || catchUp());

addEventListener("beforeunload", (event) => nUnsaved && event.preventDefault());
addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (!link || !nUnsaved || event.defaultPrevented || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  saved().then((isSaved) => isSaved && (location = link.href));
});

export function goToReview(word) {
  tell(`Learning “${word}”…`, "busy");
  location = address("/review", { word });
}
