// Draws what the server says. Every verdict, bit and count comes from the real store.
// Keys are put on the page as text nodes, never as markup.

const COUNTERS = ["gets", "filter checks", "reads avoided", "block reads", "wasted reads"];
/** A run of more tables than this is drawn without labels. */
const LABELLED_TABLES = 40;
const SHOWN_CHANGES = 4;
const SHOWN_SLOTS = 6;

const $ = (id) => document.getElementById(id);
const number = (count) => count.toLocaleString("en");
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.flat().filter((child) => child != null && child !== false));
  return made;
}

function button(label, action) {
  const made = element("button", "", label);
  made.onclick = action;
  return made;
}

function say(place, text, className = "") {
  place.textContent = text && text[0].toUpperCase() + text.slice(1);
  place.className = className;
}

let waiting = 0;

/** Asks the server and gives the answer to `show`. A refusal is written in `place`. */
async function ask(question, place, show) {
  document.body.ariaBusy = ++waiting > 0;
  try {
    const response = await fetch("api", { method: "POST", body: JSON.stringify(question) }).catch(() => {
      throw new Error("the server has stopped. Run `skipstone view` again");
    });
    const answer = await response.json();
    if (answer.error) throw new Error(answer.error);
    show(answer);
  } catch (error) {
    say(place, `${error.message}.`, "error");
  }
  document.body.ariaBusy = --waiting > 0;
}

function onSubmit(id, action) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    action(event.submitter?.id);
  };
}

// Bits

/** Lights the `probes` in their order, up to the first zero. */
function bitCells(start, bits, probes) {
  const zero = probes.findIndex((probe) => !probe.is_set);
  return [...bits].map((bit, at) => {
    const cell = element("i", bit === "1" ? "set" : "", bit);
    const turn = probes.findIndex((probe) => probe.place === start + at);
    if (turn >= 0) {
      cell.classList.add(turn === zero ? "stop" : zero >= 0 && turn > zero ? "unneeded" : "lit");
      cell.style.animationDelay = `${turn * 0.15}s`;
    }
    return cell;
  });
}

function bitGrid(filter, probes = []) {
  const rows = filter.rows.flatMap((row) => [element("small", "", `${row.start}:`), ...bitCells(row.start, row.bits, probes)]);
  const grid = element("div", "bits", rows);
  grid.role = "img";
  grid.ariaLabel = `The bits of a ${filter.kind} filter`;
  return grid;
}

function describeFilter(filter) {
  if (!filter) return "no filter";
  const shown = filter.rows.reduce((sum, row) => sum + row.bits.length, 0);
  const hashes = filter.hashes ? `, ${filter.hashes} hashes` : "";
  const part = shown < filter.bits ? ` (${number(shown)} shown)` : "";
  return `${filter.kind}, ${number(filter.bits)} bits${part}${hashes}, predicted rate ${filter.rate}`;
}

function slotSum({ slots, xor, fingerprint }) {
  const line = (name, value) => `${name.padStart(16)}  ${value}\n`;
  const more = slots.length > SHOWN_SLOTS ? line(`${slots.length - SHOWN_SLOTS} more`, "…") : "";
  const lines = slots.slice(0, SHOWN_SLOTS).map((slot) => line(`slot ${slot.place}`, slot.value));
  return element("div", "slots", lines.join(""), more, line("their xor", xor), line("fingerprint", fingerprint));
}

function chip({ key, value, is_blob, kind }) {
  const made = element("span", value == null ? "chip tombstone" : is_blob ? "chip blob" : "chip", key,
    kind && element("small", "faint", ` ${kind}`));
  made.title = value ?? "tombstone";
  return made;
}

// The textbook's filter

let words = [];

function showTextbook(question, isNew) {
  ask({ action: "textbook", words, ...question }, $("word-verdict"), ({ bits, words, asked }) => {
    const places = (word) => word.bits.map((bit) => bit.place).join(", ");
    const labels = [...bits].map((_, at) => element("small", "", at));
    $("ten-bits").replaceChildren(element("div", "bits", bitCells(0, bits, asked?.bits ?? []), labels));
    $("words").replaceChildren(...words.map((word) => element("span", "chip", `${word.word}: ${places(word)}`)));
    const [text, tone] =
      !asked && question.false_positive ? ["Too few bits are set to be fooled. Add another word."]
      : !asked ? [words.length ? "" : "Add two or three words, such as fig and kiwi. Then check others."]
      : isNew ? [`“${asked.word}” sets bits ${places(asked)}.`]
      : !asked.is_maybe ? [`“${asked.word}” has bits ${places(asked)}, and one is 0. Ruled out.`, "ruled_out"]
      : asked.was_added ? [`“${asked.word}” has bits ${places(asked)}, all 1. Maybe, and it was added.`, "maybe"]
      : [`“${asked.word}” has bits ${places(asked)}, all 1, but was never added. A false positive.`, "wasted"];
    say($("word-verdict"), text, tone);
  });
}

onSubmit("word-form", (pressed) => {
  const [asked, isNew] = [$("word").value, pressed !== "check-word"];
  if (isNew && !words.includes(asked)) words.push(asked);
  $("word").select();
  showTextbook({ asked }, isNew);
});
$("fool-word").onclick = () => showTextbook({ false_positive: true });
$("clear-words").onclick = () => {
  words = [];
  showTextbook({});
};

// The tree

/** Each table's box, by its id, in the order of the runs. */
let boxes = new Map();
let counters = [];

function showCounters(now) {
  const counter = (name, at) =>
    element("div", now[at] > counters[at] ? "moved" : "", element("dt", "", name), element("dd", "", number(now[at])));
  $("counters").replaceChildren(...COUNTERS.map(counter));
  counters = now;
}

function label(box, table) {
  const lines = [
    `Table ${table.id}: ${table.range}`,
    `${plural(table.keys, "key")}, ${table.size}${table.blob_size ? ` + ${table.blob_size} of blobs` : ""}`,
    `${table.bits_per_key} bits per key`,
    `${number(table.avoided)} avoided, ${number(table.wasted)} wasted`,
  ];
  box.title = lines.join("\n");
  if (!$("tree").classList.contains("crowded")) box.replaceChildren(...lines.map((line) => element("span", "", line)));
}

function tableBox(table) {
  const box = element("button", "table");
  box.style.left = `${100 * table.left}%`;
  box.style.width = `${100 * (table.right - table.left)}%`;
  box.tabIndex = boxes.size ? -1 : 0;
  box.onclick = () => showInside(table.id, 0);
  label(box, table);
  boxes.set(table.id, box);
  return box;
}

function showStore(store) {
  const runs = [];
  store.tables.forEach((table) => (runs[table.run] ??= []).push(table));
  const longest = Math.max(0, ...runs.map((run) => run.length));
  const isCrowded = longest > LABELLED_TABLES;
  $("tree").classList.toggle("crowded", isCrowded);

  const keys = store.memtable?.map(chip) ?? [store.memtable_size];
  const memtable = element("div", "chips", keys.length ? keys : element("span", "faint", "empty"));
  memtable.id = "memtable";
  boxes = new Map();
  const row = (name, content) => {
    const made = element("div", "run", element("b", "", name), content);
    made.style.minWidth = `${6 + longest * (isCrowded ? 0.4 : 8.5)}rem`;
    return made;
  };
  const rows = runs.map((run) => row(`L${run[0].level}`, element("div", "track", run.map(tableBox))));
  const { records, more } = store.range_tombstones ?? {};
  const rangeRows = records ? [row("Range tombstones", element("div", "chips", records.map(chip), more > 0 && `and ${number(more)} more`))] : [];
  $("tree").replaceChildren(...rangeRows, row("Memtable", memtable), ...rows);

  $("name").textContent = store.is_playground ? "A playground: the real engine, with tiny tables in memory" : `${store.name} (read-only)`;
  $("summary").textContent = `${store.summary ?? ""} Click a table to look inside.`;
  $("controls").hidden = $("tuning").hidden = !store.is_playground;
  $("filter").replaceChildren(...store.filters.map((name) => new Option(name, name, false, name === store.filter)));
  $("bits").value = store.bits_per_key;
  showCounters(store.counters);
}

// One tab stop serves all the tables.
$("tree").onkeydown = (event) => {
  const [box, run] = [event.target, event.target.closest(".run")];
  const inRun = (other) => [...(other?.querySelectorAll(".table") ?? [])].findLast((one, at) => !at || one.offsetLeft <= box.offsetLeft);
  const next = {
    ArrowLeft: box.previousElementSibling,
    ArrowRight: box.nextElementSibling,
    ArrowUp: inRun(run?.previousElementSibling),
    ArrowDown: inRun(run?.nextElementSibling),
  }[event.key];
  if (next?.matches(".table")) {
    event.preventDefault();
    [box.tabIndex, next.tabIndex] = [-1, 0];
    next.focus();
  }
};

function showInside(id, first_block) {
  ask({ action: "table", id, first_block }, $("message"), ({ table, filter, blocks, page_blocks, all_blocks }) => {
    boxes.forEach((box, other) => box.classList.toggle("chosen", other === id));
    const block = ({ name, offset, bytes, records, more, damage }) =>
      element("div", "block",
        element("span", "faint", `${name}, ${number(bytes)} bytes at offset ${number(offset)}`),
        damage && element("p", "error", damage),
        element("div", "chips", records.map(chip), more > 0 && `and ${number(more)} more`));
    const pages = [["Earlier blocks", first_block - page_blocks], ["Later blocks", first_block + page_blocks]]
      .filter(([, first]) => first >= 0 && first < all_blocks)
      .map(([name, first]) => button(name, () => showInside(id, first)));
    const hadFocus = $("inside").contains(document.activeElement);
    $("inside").replaceChildren(element("div", "",
      element("h2", "", `Table ${id}, in L${table.level}`),
      element("p", "", `${plural(table.keys, "key")} from ${table.range}, in ${plural(all_blocks, "block")} and ${table.size}.`),
      element("h3", "", "Filter"),
      element("p", "faint", describeFilter(filter)),
      filter && bitGrid(filter),
      element("h3", "", "Blocks"),
      element("div", "row", pages),
      blocks.map(block)));
    $("inside").hidden = false;
    $("inside").firstChild.firstChild.scrollIntoView({ block: "nearest" });
    if (hadFocus) pages.at(-1)?.focus();
  });
}

// A lookup

/** The lookup that is being shown, whose `steps` are those still to come. */
let lookup;

function clearLookup() {
  lookup = undefined;
  $("steps").replaceChildren();
  $("next").disabled = $("finish").disabled = true;
  say($("outcome"), "");
  $("tree").querySelectorAll(".marker").forEach((marker) => marker.remove());
  boxes.forEach((box) => box.className === "table" || (box.className = "table"));
  $("memtable").className = "chips";
}

function startLookup(answer) {
  lookup?.tables.forEach((table) => label(boxes.get(table.id), table));
  clearLookup();
  lookup = answer.lookup;
  $("key").value = lookup.key;
  for (const track of $("tree").querySelectorAll(".track")) {
    track.appendChild(element("span", "marker")).style.left = `${100 * lookup.place}%`;
    $("tree").scrollLeft = track.offsetWidth * lookup.place - $("tree").clientWidth / 2;
  }
  $("next").disabled = $("finish").disabled = false;
  $("next").focus();
  nextStep();
}

function nextStep() {
  const step = lookup.steps.shift();
  const tone = step.step === "block" && step.found === "nothing" ? "wasted" : step.verdict ?? step.found ?? step.step;
  const places = step.step === "memtable" ? [$("memtable")] : ["blob", "range_tombstone"].includes(step.step) ? [] : (step.tables ?? [step.table]).map((id) => boxes.get(id));
  places.forEach((place) => place.classList.add(tone));
  $("steps").append(element("li", tone,
    element("b", "", step.place), step.text,
    step.picture && bitGrid(step.picture, step.bits),
    step.slots && slotSum(step)));
  showCounters(step.counters);
  if (!lookup.steps.length) {
    lookup.tables.forEach((table) => label(boxes.get(table.id), table));
    say($("outcome"), `${lookup.text}.`, lookup.false_positives ? "wasted" : "");
    $("key").select();
    $("next").disabled = $("finish").disabled = true;
  }
}

onSubmit("lookup-form", () => ask({ action: "lookup", key: $("key").value }, $("outcome"), startLookup));
$("fool").onclick = () => ask({ action: "false_positive" }, $("outcome"), startLookup);
$("next").onclick = nextStep;
$("finish").onclick = () => {
  while (lookup.steps.length) nextStep();
};

// The playground

let trials = [];

function filterList(title, className, tables) {
  const one = ({ id, filter }) => [element("p", "faint", `Table ${id}: ${describeFilter(filter)}`), filter && bitGrid(filter)];
  const more = tables.length > SHOWN_CHANGES && element("p", "faint", `and ${tables.length - SHOWN_CHANGES} more`);
  return tables.length ? [element("div", className, element("h3", "", title), tables.slice(0, SHOWN_CHANGES).flatMap(one), more)] : [];
}

function showTrials() {
  const most = Math.max(1, ...trials.map((trial) => trial.wasted));
  $("trials").replaceChildren(...trials.map(({ setting, memory, wasted }) => {
    const bar = element("div", "bar");
    bar.style.width = `${(100 * wasted) / most}%`;
    return element("div", "trial", element("span", "", `${setting}, ${memory}`), bar, `${number(wasted)} wasted`);
  }));
}

function change(question) {
  ask(question, $("message"), ({ message, store, gone, built, trial }) => {
    if (question.action === "restart") [gone, built, trials] = [[], [], []];
    showStore(store);
    clearLookup();
    say($("message"), message);
    built.forEach(({ id }) => boxes.get(id).classList.add("new"));
    $("changes").replaceChildren(...filterList("Filters that went", "gone", gone), ...filterList("Filters that were built", "built", built));
    $("inside").hidden = true;
    trials = trials.concat(trial ?? []).slice(-8);
    showTrials();
  });
}

onSubmit("write-form", (pressed) => {
  change({ action: pressed ?? "insert", key: $("new-key").value, value: $("new-value").value });
  $("new-key").select();
});
onSubmit("filter-form", () => change({ action: "filters", filter: $("filter").value, bits_per_key: $("bits").value }));
for (const action of ["add", "flush", "step", "restart"]) $(action).onclick = () => change({ action });

showTextbook({});
ask({ action: "store" }, $("message"), ({ store }) => {
  showStore(store);
  $("textbook").open = store.is_playground;
});
