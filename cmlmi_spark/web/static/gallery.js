// Shortcuts, and the boxes of an image's page. Every page also works without this.
const TARGETS = { "/": "#query", ArrowLeft: "a[rel=prev]", ArrowRight: "a[rel=next]" };

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input:not([type=checkbox])");
  if (isTyping || event.altKey || event.ctrlKey || event.metaKey || !TARGETS[event.key]) return;
  const target = document.querySelector(TARGETS[event.key]);
  if (!target) return;
  event.preventDefault();
  if (target.href) return target.click();
  target.focus();
  target.select();
});

for (const label of document.querySelectorAll(".box span")) {
  const rows = [...document.querySelectorAll(".tags li")];
  const row = rows.find((it) => it.dataset.word === label.dataset.word);
  const update = () => {
    label.hidden = !row.querySelector("input").checked && !row.matches(":has(a:hover, a:focus)");
  };
  for (const name of ["change", "mouseover", "mouseout", "focusin", "focusout"]) {
    row.addEventListener(name, update);
  }
  addEventListener("pageshow", update); // Going back restores the ticks.
}

const frame = document.querySelector(".stage .frame");
const image = frame?.querySelector("img");
image?.decode().then(
  () => frame.style.setProperty("--aspect", image.naturalWidth / image.naturalHeight),
  () => {
    frame.hidden = true;
    document.querySelector(".stage .notice").hidden = false;
  },
);
