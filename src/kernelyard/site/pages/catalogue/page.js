"use strict";
const { libraries, platforms } = JSON.parse(document.getElementById("model").textContent);
const form = document.querySelector("form");
const notice = document.getElementById("notice");
const sections = document.getElementById("sections");
const site = new URL(".", location.href).href
  .slice(0, -1)
  .replace(/[!'()*$&;|]/g, (c) => `%${c.charCodeAt(0).toString(16)}`);

const KEYS = ["library", "hardware", "driver", "torch", "platform", "installer"];
const INSTALLERS = [...form.elements.installer.options].map((each) => each.value);
const targets = Object.entries(libraries).flatMap(([library, { targets }]) =>
  targets.map((each) => ({ ...each, library })),
);
let current = {};

function defaults() {
  const first = targets.find((each) => each.installers.length) ?? targets[0];
  const agent = navigator.userAgent;
  const system = /Macintosh/.test(agent) ? "macos" : /Windows/.test(agent) ? "windows" : "linux-x86";
  const own = Object.keys(platforms).find((each) => each.startsWith(system));
  return { library: first.library, hardware: "cpu", platform: own ?? first.platform, installer: "pip" };
}

function fill(name, entries, value) {
  const groups = new Map([["", form.elements[name]]]);
  form.elements[name].replaceChildren();
  for (const { key, label, group = "" } of entries) {
    if (!groups.has(group)) {
      groups.set(group, Object.assign(document.createElement("optgroup"), { label: group }));
      form.elements[name].append(groups.get(group));
    }
    groups.get(group).append(new Option(label, key, false, String(key) === String(value)));
  }
}

// The builds that suit a choice, best first.
function suiting({ library, hardware, driver, torch, platform }) {
  return libraries[library].targets.filter(
    (each) =>
      each.platform === platform &&
      each.serves.includes(hardware) &&
      (!each.torch || each.torch === torch) &&
      !(driver && each.driver > Number(driver)),
  );
}

// Nothing that the reader has chosen is changed. Where no build suits it, the page says so.
function show(wanted, warning) {
  const { hardware, torches, targets: own } = libraries[wanted.library];
  const card = hardware.find((each) => each.key === wanted.hardware);
  const drivers = [...new Set(own.map((each) => each.driver).filter(Boolean))].sort((a, b) => b - a);
  const driver = drivers.find((each) => each <= Number(wanted.driver)) ?? drivers[0];
  const torch = torches.length ? (wanted.torch ?? torches[0]) : undefined;
  current = { ...wanted, torch, driver: card?.kind === "cuda" ? driver : undefined };

  const plain = (key, label = key) => ({ key, label });
  const ranges = drivers.map((each, at) => plain(each, at ? `${each} to ${drivers[at - 1] - 1}` : `${each} or later`));
  fill("library", Object.keys(libraries).map((each) => plain(each)), wanted.library);
  fill("hardware", card ? hardware : [plain("", "Choose yours"), ...hardware], card?.key ?? "");
  fill("driver", ranges, driver);
  fill("torch", [...new Set([...torches, torch])].filter(Boolean).map((each) => plain(each)), torch);
  fill("platform", Object.entries(platforms).map((each) => plain(...each)), wanted.platform);
  form.elements.installer.value = wanted.installer;
  form.elements.driver.parentNode.hidden = !current.driver || drivers.length < 2;
  form.elements.torch.parentNode.hidden = !torch;

  const found = card && !warning ? suiting(current) : [];
  const best = found.find((each) => each.id === wanted.id) ?? found[0];
  const usable = (each) => each.installers.includes(wanted.installer);
  // Under one that cannot be installed comes the next best, unless a link asked for that very one.
  const next = best && !best.installers.length && best.id !== wanted.id && found.find(usable);
  for (const section of sections.children) section.hidden = true;
  for (const each of [best, next].filter(Boolean)) {
    sections.append(Object.assign(document.getElementById(each.id), { hidden: false }));
  }
  for (const part of document.querySelectorAll("[data-installers]")) {
    part.hidden = !part.dataset.installers.split(" ").includes(wanted.installer);
  }
  notice.textContent = warning ?? explain(card, best);
  notice.hidden = !notice.textContent;
  return best;
}

function explain(card, best) {
  const { library, torch, platform } = current;
  if (!card) return `Choose your hardware, since ${library} has a build for each kind.`;
  if (best?.kind === card.kind) return "";
  const lack = `${library} has no build for ${card.label} on ${platforms[platform]}`;
  const serving = libraries[library].targets.filter(
    (each) => each.kind === card.kind && each.serves.includes(card.key),
  );
  const here = serving.filter((each) => each.platform === platform);
  const torches = [...new Set(here.map((each) => each.torch))];
  const isTorch = torch && here.length && !torches.includes(torch);
  const blame = isTorch ? ` with torch ${torch}. It has one for torch ${torches.join(" and ")}.` : " with this driver.";
  const elsewhere = [...new Set(serving.map((each) => platforms[each.platform]))].join(" and for ");
  const hint = here.length ? blame : elsewhere ? `. It has one for ${elsewhere}.` : ".";
  return lack + hint + (best ? ` ${best.name} runs there instead.` : "");
}

// A link is a build's name, settings, or both: #TARGET.PLATFORM&installer=conda.
function remember(best) {
  const isPinned = best && (best.id === current.id || best.installers.length);
  const settings = new URLSearchParams(KEYS.filter((k) => current[k]).map((k) => [k, current[k]]));
  history.replaceState(null, "", `#${isPinned ? `${best.id}&` : ""}${settings}`);
}

function follow() {
  const link = new URLSearchParams(location.hash.slice(1));
  const id = [...link.keys()].find((key) => !KEYS.includes(key));
  const linked = targets.find((each) => each.id === id);
  // A bare link to a build keeps the reader's other choices.
  const wanted = { ...defaults(), ...(linked ? current : {}), ...Object.fromEntries(link), id };
  if (linked) {
    const cards = libraries[linked.library].hardware.filter((c) => linked.serves.includes(c.key));
    const own = cards.filter((each) => each.kind === linked.kind);
    const kept = (link.has("hardware") ? cards : own).find((each) => each.key === wanted.hardware);
    Object.assign(wanted, { library: linked.library, platform: linked.platform, torch: linked.torch ?? undefined });
    Object.assign(wanted, { hardware: (kept ?? own[0]).key, driver: linked.driver ?? wanted.driver });
  }
  const isKnown =
    (linked || !id) &&
    Object.hasOwn(libraries, wanted.library) &&
    Object.hasOwn(platforms, wanted.platform) &&
    INSTALLERS.includes(wanted.installer);
  if (!isKnown) {
    const lost = `This site has nothing for the link ${location.hash}. Choose from the lists.`;
    return show({ ...defaults(), hardware: "" }, lost);
  }
  const best = show(wanted);
  if (linked) {
    remember(best);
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

for (const each of document.querySelectorAll(".site")) {
  each.textContent = each.textContent.replaceAll("$SITE", () => site);
}
for (const [command, button] of [...document.querySelectorAll(".command")].map((e) => e.children)) {
  button.hidden = false;
  button.addEventListener("click", () => copy(button, command));
}
if (targets.length) {
  form.hidden = false;
  form.addEventListener("change", ({ target: { name, value } }) => {
    remember(show({ ...current, [name]: value, id: name === "installer" ? current.id : undefined }));
  });
  // A browser that goes back may restore the form by itself, and then only the link is right.
  for (const event of ["hashchange", "pageshow"]) addEventListener(event, follow);
  follow();
}
