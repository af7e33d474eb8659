// One set: its state and what to do about it, then its promotion, its checks, its pods, what changed, and its history.

import { changesCard } from "./changes.js";
import { checksCard } from "./checks.js";
import { badge, count, el, meter, redraw, sentence } from "./dom.js";
import { historyCard } from "./history.js";
import { follow } from "./live.js";
import { Palette } from "./palette.js";
import { podsCard } from "./pods.js";
import { promotionCard } from "./promotion.js";

const STEP_MARKS = { done: "✓ ", now: "▸ ", later: "" };
const COPIED_MS = 1500;

function command({ purpose, line }) {
  const code = el("code", line);
  async function copy({ target }) {
    getSelection().selectAllChildren(code);
    target.textContent = await navigator.clipboard.writeText(line).then(
      () => "Copied",
      () => "Selected",
    );
    setTimeout(() => target.replaceChildren("Copy"), COPIED_MS);
  }
  const button = el(
    "button",
    { type: "button", "data-key": line, "aria-label": `Copy ${line}`, onclick: copy },
    "Copy",
  );
  return el("li", el("span", purpose), code, button);
}

function steps(track) {
  const state = (index) => (index < track.step ? "done" : index === track.step ? "now" : "later");
  const step = ({ reach, pods, hold }, index) =>
    el(
      "li",
      { "data-state": state(index), "aria-current": index === track.step && "step" },
      meter(index > track.step ? 0 : Math.min(track.updated, pods), pods, `Step ${index + 1}`),
      el("strong", STEP_MARKS[state(index)], reach),
      hold && el("span.muted", ", ", hold),
    );
  const progress = `${track.updated.toLocaleString("en")} of ${count(track.replicas, "pod")} updated`;
  return el(
    "div.steps",
    el("span", track.version ? `Version ${track.version}` : "Rollout", el("div.muted", progress)),
    el("ol", track.steps.map(step)),
  );
}

export function setView(namespace, name) {
  let set;
  const palette = new Palette();
  const pods = podsCard(palette);
  const checks = checksCard(palette);
  const promotion = promotionCard();
  const changes = changesCard(namespace, name);
  const [health, facts, words, commands] = [el("span"), el("p.facts"), el("div.words"), el("ul.commands")];
  const [rollouts, loading] = [el("div"), el("p.empty.loading", "Loading…")];
  const state = el("section.card.state", { "aria-label": "State" }, words, rollouts, commands);
  const history = historyCard(palette);
  const columns = el("div.columns", el("div", promotion.node, checks.node, pods.node, changes.node), history.node);
  const body = el("div", { hidden: "" }, facts, state, columns);
  const crumbs = el("nav.muted", el("a", { href: "#/" }, "Sets"), " / ", namespace, " /");
  const node = el("div.set", el("div.title", crumbs, el("h1", { tabindex: -1 }, name), health), loading, body);

  function draw() {
    if (!set) return;
    document.title = `${name}: ${set.health} · cmset`;
    const podCounts = pods.counts();
    const wanted = set.revisions.filter((it) => it.roles.length).map((it) => it.revision);
    palette.use([...wanted.reverse(), ...Object.keys(podCounts)]);
    state.dataset.health = set.health;
    redraw(health, set.health, () => badge(set.health));
    redraw(facts, set.facts, () => set.facts.map(([label, value]) => el("span", el("span.muted", label), " ", value)));
    redraw(words, [set.reason, set.message, set.sourceTrouble, set.notifierTroubles], () => [
      el("p", el("strong", set.reason), " ", sentence(set.message)),
      set.sourceTrouble && el("p", el("strong", "Source"), " ", sentence(set.sourceTrouble)),
      set.notifierTroubles.map((trouble) => el("p", sentence(trouble))),
    ]);
    redraw(rollouts, set.rollouts, () => set.rollouts.map(steps));
    redraw(commands, set.commands, () => set.commands.map(command));
    promotion.draw(set);
    checks.draw(set);
    pods.draw(set);
    history.draw(set, { chosen: changes.draw(set), podCounts });
  }

  document.title = `${name} · cmset`;
  const stop = follow(`/api/sets/${encodeURIComponent(namespace)}/${encodeURIComponent(name)}`, (message, first) => {
    set = message.set;
    [loading.hidden, body.hidden] = [true, false];
    if (first) changes.forgetFailure();
    pods.take(message, first);
    draw();
  });
  function choose(query) {
    changes.choose(query);
    draw();
    if (set && query.has("to")) changes.node.scrollIntoView({ block: "nearest" });
  }
  return { node, stop, choose };
}
