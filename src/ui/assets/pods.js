// The pods, in one grid for each zone and revision. A cell is kept between updates, so a change costs only its pods.

import { arrange, count, el, filterBox, redraw, shortName } from "./dom.js";

/** Up to this many cells have room for their pods' names. */
const NAMED = 30;
/** The gravest first, each with its mark and its words. */
const STATES = {
  failed: ["✕", "failed to load"],
  unready: ["!", "not ready"],
  changing: ["→", "changing"],
  ready: ["", "ready"],
};
const ORDER = Object.keys(STATES);
/** The groups of pods that run no revision. */
const WITHOUT = {
  unreported: "No revision reported yet",
  uninjected: "Not injected, and so without files",
  windows: "Windows pods, which are left alone",
};

function groupOf(pod) {
  if (!pod.injected && pod.windows) return "windows";
  return pod.active ?? (pod.injected ? "unreported" : "uninjected");
}

function versionOf(pod) {
  if (pod.pin) return "pinned";
  return pod.assigned ? (pod.version ?? "main") : "";
}

function stateOf(pod) {
  if (pod.error) return "failed";
  if (!pod.ready) return "unready";
  return pod.drained || (pod.assigned && pod.assigned !== pod.active) ? "changing" : "ready";
}

/** The cell that a key leads to. Up and down stay in the column. */
function neighbour(cell, key) {
  const grid = cell.parentNode;
  const cells = [...grid.children];
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const moves = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
  const move = { ...moves, Home: -cells.length, End: cells.length }[key];
  return move && cells[Math.max(0, Math.min(cells.length - 1, cells.indexOf(cell) + move))];
}

export function podsCard(palette) {
  const pods = new Map();
  const groups = new Map();
  const nodeZones = new Map();
  let zoneLabel;
  let set;
  let trouble;
  let listed;
  let chosen;
  const filter = filterBox("Filter by pod, node, zone, version or state", () => draw(set));
  const [total, list, empty] = [el("span.muted"), el("div"), el("p.empty")];
  const detail = el("div.detail", { "aria-live": "polite" });
  const noZones = el("p.empty", { hidden: "" }, "You may not list nodes, so only the pods' own labels group them.");
  const node = el("section.card.pods", el("header", el("h2", "Pods"), total, filter), list, empty, noZones, detail);

  const changeOf = (revision) => set.revisions.find((it) => it.revision === revision) ?? { revision, roles: [] };
  const zoneOf = (pod) => pod.zone ?? nodeZones.get(pod.node) ?? "";

  function take(message, first) {
    trouble = message.podsTrouble;
    listed = message.podsListed;
    zoneLabel = message.zoneLabel;
    noZones.hidden = !message.zonesHidden;
    if (first) pods.clear();
    if (first) nodeZones.clear();
    for (const name of message.zones?.gone ?? []) nodeZones.delete(name);
    for (const [name, zone] of message.zones?.changed ?? []) nodeZones.set(name, zone);
    if (!listed) return;
    for (const name of message.pods.gone) pods.delete(name);
    for (const [name, pod] of message.pods.changed) {
      const state = stateOf(pod);
      const cell = pods.get(name)?.cell ?? el("div", { role: "option", id: `pod-${name}` }, el("span", name));
      cell.dataset.state = state;
      cell.dataset.mark = STATES[state][0];
      cell.dataset.version = versionOf(pod);
      cell.title = `${name}: ${STATES[state][1]}${pod.version ? `, version ${pod.version}` : ""}`;
      cell.ariaLabel = cell.title;
      pods.set(name, { ...pod, name, state, cell, rank: ORDER.indexOf(state) });
    }
  }

  function counts() {
    const tally = {};
    for (const { active } of pods.values()) if (active) tally[active] = (tally[active] ?? 0) + 1;
    return tally;
  }

  function choose(cell) {
    pods.get(chosen)?.cell.removeAttribute("aria-selected");
    chosen = cell.textContent;
    cell.setAttribute("aria-selected", "true");
    cell.parentNode.setAttribute("aria-activedescendant", cell.id);
    cell.scrollIntoView({ block: "nearest" });
    drawDetail();
  }

  function newGroup() {
    const grid = el("div.grid", { role: "listbox", tabindex: 0 });
    const current = () => grid.querySelector("[aria-selected]") ?? grid.firstChild;
    grid.addEventListener("focus", () => grid.matches(":focus-visible") && choose(current()));
    grid.addEventListener("click", ({ target }) => target !== grid && choose(target.closest("[role=option]")));
    grid.addEventListener("keydown", (event) => {
      const next = !event.altKey && neighbour(current(), event.key);
      if (!next) return;
      event.preventDefault();
      choose(next);
    });
    const heading = el("div.line");
    return { heading, grid, node: el("div.group", heading, grid) };
  }

  /** `zone` is absent if no pod has one. */
  function drawGroup({ id, zone, key, members }) {
    if (!groups.has(id)) groups.set(id, newGroup());
    const { heading, grid, node } = groups.get(id);
    const change = WITHOUT[key] ? undefined : changeOf(key);
    const tally = ORDER.slice(0, -1).map((state) => [state, members.filter((pod) => pod.state === state).length]);
    const byVersion = set.hasVersions ? [...Map.groupBy(members, versionOf)].filter(([name]) => name) : [];
    const versions = byVersion.map(([name, its]) => `${its.length} ${name === "pinned" ? name : `of ${name}`}`).sort();
    redraw(heading, [zone, change, palette, members.length, tally, versions], () => [
      zone && el("strong.zone", { title: zoneLabel }, zone),
      change && palette.chip(change),
      el("strong", count(members.length, "pod")),
      versions.length > 0 && el("span.versions", `(${versions.join(", ")})`),
      el("span.clipped", change ? change.subject : WITHOUT[key]),
      change?.roles.map((role) => el("span.role", { "data-role": role }, role)),
      tally.map(([state, n]) => n > 0 && el("span.tally", { "data-state": state }, STATES[state].join(` ${n} `))),
    ]);
    node.dataset.colour = palette.colours[key] ?? "";
    grid.ariaLabel = (zone ? `${zone}: ` : "") + (change ? `Pods on ${shortName(change)}` : WITHOUT[key]);
    grid.classList.toggle("versioned", set.hasVersions);
    grid.classList.toggle("named", members.length <= NAMED);
    members.sort((one, other) => one.rank - other.rank || (one.name < other.name ? -1 : 1));
    arrange(
      grid,
      members.map((pod) => pod.cell),
    );
    return node;
  }

  function drawDetail() {
    const pod = pods.get(chosen);
    const fact = (label, value) => value && el("span", el("span.muted", label), " ", value);
    const chip = (revision) => revision && palette.chip(changeOf(revision));
    detail.hidden = !pod;
    redraw(detail, [pod, pod && zoneOf(pod), palette], () => {
      if (!pod) return null;
      return [
        el("strong", pod.name),
        el("span", pod.ready ? "Ready" : "Not ready"),
        pod.drained && el("span", "Drained for its restart"),
        fact("version", set.hasVersions && !pod.pin && versionOf(pod)),
        fact("runs", chip(pod.active)),
        fact("assigned", pod.assigned !== pod.active && chip(pod.assigned)),
        fact("last known good", chip(pod.lastKnownGood)),
        fact("pins", pod.pin),
        fact("node", pod.node),
        fact(zoneLabel, zoneOf(pod)),
        pod.error && el("div.cause", pod.error),
      ];
    });
  }

  /** The zones in the order of their stages, and in each the revisions as the set lists them. */
  function grouped(shown) {
    const byZone = Map.groupBy(shown, zoneOf);
    const zones = [...byZone.keys()].filter(Boolean).sort();
    const rest = zones.length > 0 ? `no ${zoneLabel}` : undefined;
    return [...zones, ""].flatMap((zone) => {
      const members = Map.groupBy(byZone.get(zone) ?? [], groupOf);
      const order = new Set([...set.revisions.map((it) => it.revision), ...[...members.keys()].sort()]);
      const keys = [...order].filter((key) => members.has(key));
      return keys.map((key) => ({ id: `${zone} ${key}`, zone: zone || rest, key, members: members.get(key) }));
    });
  }

  function draw(latest) {
    set = latest;
    const word = filter.value.trim().toLowerCase();
    const texts = (pod) => [pod.name, pod.node ?? "", set.hasVersions ? versionOf(pod) : "", STATES[pod.state][1]];
    const matches = (pod) => [...texts(pod), zoneOf(pod).toLowerCase()].some((text) => text.includes(word));
    const shown = [...pods.values()].filter(matches);
    const wanted = grouped(shown);
    for (const id of groups.keys()) if (!wanted.some((group) => group.id === id)) groups.delete(id);
    arrange(list, wanted.map(drawGroup));
    total.textContent =
      trouble || !listed ? "" : `${word ? `${shown.length} of ` : ""}${pods.size.toLocaleString("en")}`;
    empty.hidden = shown.length > 0;
    if (trouble) empty.textContent = `The pods cannot be shown, as ${trouble}.`;
    else if (!listed) empty.textContent = "Listing the pods…";
    else empty.textContent = pods.size ? "No pod matches." : "The set selects no running pod.";
    drawDetail();
  }

  return { node, take, counts, draw };
}
