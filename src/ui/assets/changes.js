// The difference between two revisions: those in the address, or else the latest change.

import { count, el, redraw, sentence, shortName } from "./dom.js";

const NOTHING = "none";
const DEADLINE_MS = 60000;
/** Later files start folded, so that a huge change does not freeze the page. */
const OPEN_LINES = 1500;
const KINDS = { "+": "added", "-": "removed", " ": "same", "\\": "note" };
const HIDDEN = {
  binary: "A binary file.",
  encrypted: "An encrypted file. Its content is never shown here.",
  tooLarge: "Too large to show here; `cmset cat` prints it.",
};

function hunkRows({ header, lines }) {
  let [before, after] = header.match(/(?<=[-+])\d+/g).map(Number);
  const row = ({ sign, text }) =>
    el(
      "tr",
      { "data-kind": KINDS[sign] },
      el("td", " -".includes(sign) && before++),
      el("td", " +".includes(sign) && after++),
      el("td", sign),
      el("td", KINDS[sign] === "note" ? text.trim() : text),
    );
  return lines.map(row);
}

function content({ hunks, hidden }) {
  if (hidden) return el("p.note", sentence(HIDDEN[hidden]));
  if (!hunks.length) return el("p.note", "No line differs.");
  const gap = () => el("tr.gap", el("td", { colspan: 4 }, "⋯"));
  const rows = hunks.map((hunk, index) => [index > 0 && gap(), hunkRows(hunk)]);
  return el("table", el("tbody", rows));
}

function fate({ oldMode, newMode }) {
  if (!oldMode || !newMode) return oldMode ? "removed" : "added";
  return oldMode === newMode ? "changed" : `mode ${oldMode} → ${newMode}`;
}

function files(diff) {
  let rows = 0;
  const shown = diff.files.map((file) => {
    const lines = file.hunks.flatMap((hunk) => hunk.lines);
    const tally = (sign) => {
      const number = lines.filter((line) => line.sign === sign).length;
      return number > 0 && el(`span.${KINDS[sign]}`, `${sign}${number}`);
    };
    const summary = el("summary", el("code", file.path), el("span.muted", fate(file)), tally("+"), tally("-"));
    const details = el("details", summary);
    const fill = () => details.append(content(file));
    rows += lines.length + 1;
    details.open = rows <= OPEN_LINES;
    if (details.open) fill();
    else details.addEventListener("toggle", fill, { once: true });
    return details;
  });
  const more = diff.omitted > 0 && `${count(diff.omitted, "more file")} changed; \`cmset diff\` shows them all.`;
  return [shown, more && el("p.empty", sentence(more)), !shown.length && el("p.empty", "The files are the same.")];
}

async function load(namespace, { from, to }) {
  const path = [namespace, from, to].map(encodeURIComponent).join("/");
  const response = await fetch(`/api/diff/${path}`, { signal: AbortSignal.timeout(DEADLINE_MS) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export function changesCard(namespace, name) {
  let query = new URLSearchParams();
  let asked;
  const [pickers, body] = [el("div.pickers"), el("div.diff")];
  const node = el("section.card.changes", el("header", el("h2", "Changes"), pickers), body);

  async function show(pair) {
    const ticket = { pair };
    asked = ticket;
    const put = (state, build) => asked === ticket && redraw(body, [pair, state], build);
    put("loading", () => el("p.empty", "Loading…"));
    try {
      const diff = await load(namespace, pair);
      put("loaded", () => files(diff));
    } catch (error) {
      ticket.failed = true;
      const again = el("button", { type: "button", onclick: () => show(pair) }, "Try again");
      put("failed", () => el("p.empty", "Cannot compare them: ", sentence(error.message), ". ", again));
    }
  }

  function picker(side, pair, revisions) {
    const choices = revisions.map((it) => [it.revision, `${shortName(it)} ${it.subject}`.slice(0, 80)]);
    if (side === "from") choices.push([NOTHING, "nothing (show all files)"]);
    if (!choices.some(([value]) => value === pair[side])) choices.push([pair[side], pair[side]]);
    function onchange({ target }) {
      location.hash = `#/${namespace}/${name}?${new URLSearchParams({ ...pair, [side]: target.value })}`;
    }
    const options = choices.map(([value, text]) => el("option", { value, selected: value === pair[side] }, text));
    return el("label.muted", side, el("select", { "data-key": side, onchange }, options));
  }

  /** Returns the pair that is shown. */
  function draw(set) {
    const pair = {
      from: query.get("from") ?? set.previous ?? NOTHING,
      to: query.get("to") ?? set.change.revision,
    };
    node.hidden = !pair.to;
    if (!pair.to) return pair;
    // The page goes on following the latest change, while its address names the one that is shown.
    const address = `#/${namespace}/${name}?${new URLSearchParams(pair)}`;
    if (location.hash.split("?")[0] === `#/${namespace}/${name}` && location.hash !== address && !query.has("to")) {
      history.replaceState(null, "", address);
    }
    const revisions = set.revisions.map(({ revision, commit, subject }) => ({ revision, commit, subject }));
    redraw(pickers, [pair, revisions], () => [picker("from", pair, revisions), picker("to", pair, revisions)]);
    if (asked?.pair.from !== pair.from || asked.pair.to !== pair.to) show(pair);
    return pair;
  }

  function choose(latest) {
    query = latest;
  }

  function forgetFailure() {
    if (asked?.failed) asked = undefined;
  }

  return { node, draw, choose, forgetFailure };
}
