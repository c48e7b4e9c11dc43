"use strict";
const form = document.querySelector("form");
const sections = [...document.querySelectorAll("section")];
const site = new URL(".", location.href).href
  .slice(0, -1)
  .replace(/[!'()*$&;|]/g, (c) => `%${c.charCodeAt(0).toString(16)}`);

// Each list offers what the choices before it leave, and falls back on something published.
function show(wanted) {
  let left = sections;
  for (const key of ["library", "hardware", "platform"]) {
    const values = [...new Set(left.map((each) => each.dataset[key]))];
    const fallback = left.find((each) => each.dataset.published) ?? left[0];
    const value = values.includes(wanted[key]) ? wanted[key] : fallback.dataset[key];
    form.elements[key].replaceChildren(...values.map((v) => new Option(v, v, false, v === value)));
    left = left.filter((each) => each.dataset[key] === value);
  }
  for (const section of sections) section.hidden = !left.includes(section);
  for (const part of document.querySelectorAll("[data-installer]")) {
    part.hidden = part.dataset.installer !== form.elements.installer.value;
  }
  return left[0];
}

function follow() {
  const linked = sections.find((each) => `#${each.id}` === location.hash);
  show(linked?.dataset ?? {});
  if (linked) form.scrollIntoView();
}

async function copy(button, command) {
  getSelection().selectAllChildren(command);
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    // A page that is served over plain HTTP has no clipboard.
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

for (const box of document.querySelectorAll(".command")) {
  const [command, button] = box.children;
  command.textContent = command.textContent.replace("$SITE", () => site);
  button.hidden = false;
  button.addEventListener("click", () => copy(button, command));
}
if (sections.length) {
  form.hidden = false;
  form.addEventListener("change", () => {
    history.replaceState(null, "", `#${show(Object.fromEntries(new FormData(form))).id}`);
  });
  addEventListener("hashchange", follow);
  follow();
}
