"use strict";
// Python has decided what to say to each machine. This only looks that up, and shows it.
const model = JSON.parse(document.getElementById("model").textContent);
const form = document.querySelector("form");
const notice = document.getElementById("notice");
const sections = document.getElementById("sections");
const site = new URL(".", location.href).href
  .slice(0, -1)
  .replace(/[!'()*$&;|]/g, (c) => `%${c.charCodeAt(0).toString(16)}`);

const KEYS = ["library", "hardware", "driver", "cpu", "torch", "platform", "installer"];
const selects = form.elements;
const offers = (key, value) => [...selects[key].options].some((option) => option.value === value);
let current = {};

function defaults() {
  const agent = navigator.userAgent;
  const system = /Macintosh/.test(agent) ? "macos" : /Windows/.test(agent) ? "windows" : "linux-x86";
  const platform = [...selects.platform.options].find((option) => option.value.startsWith(system));
  const firsts = KEYS.map((key) => [key, selects[key].options[0].value]);
  return { ...Object.fromEntries(firsts), platform: platform.value };
}

function answerFor({ library, hardware, driver, cpu, torch, platform, installer }) {
  const { levels, torches, lookup, answers } = model.libraries[library];
  const known = !torch || torches.includes(torch) ? torch : model.otherTorch;
  const level = levels.includes(cpu) ? cpu : levels[0];
  const key = [platform, installer === "conda" ? "conda" : "pip", level, torches.length ? known : ""].join(" ");
  const byDriver = lookup[key][model.devices[hardware]];
  const asksDriver = byDriver.length > 1;
  const asksCpu = levels.length > 1 && platform.includes("x86");
  const at = asksDriver ? model.drivers.indexOf(driver) : 0;
  return { ...answers[byDriver[at]], asksDriver, asksCpu, asksTorch: torches.length > 0 };
}

// `wanted.id` is a build that a link names. It is shown whether or not it fits.
function show(wanted, warning) {
  current = wanted;
  for (const key of KEYS) selects[key].value = wanted[key];
  const answer = answerFor(wanted);
  selects.driver.parentNode.hidden = !answer.asksDriver;
  selects.cpu.parentNode.hidden = !answer.asksCpu;
  selects.torch.parentNode.hidden = !answer.asksTorch;

  const shown = warning ? undefined : (wanted.id ?? answer.fitting[0]);
  for (const section of sections.children) section.hidden = section.id !== shown;
  for (const part of document.querySelectorAll("[data-installers]")) {
    part.hidden = !part.dataset.installers.split(" ").includes(wanted.installer);
  }
  let said = answer.notice.replaceAll("$CARD", () => selects.hardware.selectedOptions[0].text);
  if (wanted.id) {
    const isOther = wanted.hardware && !answer.fitting.includes(wanted.id);
    said = isOther ? `This build is not one for the machine and the installer above. ${said}` : "";
  }
  notice.textContent = warning ?? said;
  notice.hidden = !notice.textContent;
}

// A link is a build's name, settings, or both: #TARGET.PLATFORM&installer=conda.
function remember() {
  const settings = new URLSearchParams(KEYS.filter((k) => current[k]).map((k) => [k, current[k]]));
  history.replaceState(null, "", `#${current.id ? `${current.id}&` : ""}${settings}`);
}

function follow() {
  const link = new URLSearchParams(location.hash.slice(1));
  const id = [...link.keys()].find((key) => !KEYS.includes(key));
  const linked = [...sections.children].find((section) => section.id === id);
  // A bare link to a build keeps all that the reader has said of their machine.
  const kept = linked && !link.has("library") ? current : {};
  const wanted = { ...defaults(), ...kept, ...Object.fromEntries(link), id };
  if (linked) wanted.library = linked.dataset.library;
  if ((id && !linked) || !KEYS.every((key) => offers(key, wanted[key]))) {
    const lost = `This site has nothing for the link ${location.hash}. Choose from the lists.`;
    return show({ ...defaults(), ...current, id: undefined }, lost);
  }
  show(wanted);
  if (linked) {
    remember();
    form.scrollIntoView();
  }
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

for (const element of document.querySelectorAll(".site")) {
  element.textContent = element.textContent.replaceAll("$SITE", () => site);
}
for (const [command, button] of [...document.querySelectorAll(".command")].map((e) => e.children)) {
  button.hidden = false;
  button.addEventListener("click", () => copy(button, command));
}
if (selects.library.options.length) {
  form.hidden = false;
  form.addEventListener("change", ({ target: { name, value } }) => {
    show({ ...current, [name]: value, id: name === "installer" ? current.id : undefined });
    remember();
  });
  // A browser that goes back may restore the form by itself, and then only the link is right.
  for (const event of ["hashchange", "pageshow"]) addEventListener(event, follow);
  follow();
}
