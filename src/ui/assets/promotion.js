// How far the set's last change has come, from its merge to the sets that follow the branch that it advances.

import { badge, el, redraw, sentence } from "./dom.js";

const BADGES = {
  done: ["Healthy", "Yes"],
  now: ["Progressing", "Under way"],
  later: ["Unknown", "No"],
  failed: ["Failed", "Failed"],
};

function stageRow({ name, place, state, message }) {
  return el(
    "li",
    { "data-state": state },
    el("strong", name),
    el("span", place, message && el("div.muted", sentence(message))),
    badge(...BADGES[state]),
  );
}

export function promotionCard() {
  const [commit, list] = [el("span.muted.clipped"), el("ol")];
  const alone = el("p.muted", "No set that you may list in this cluster follows that branch.");
  const node = el("section.card.promotion", { hidden: "" }, el("header", el("h2", "Promotion"), commit), list, alone);
  function draw({ promotion }) {
    node.hidden = !promotion;
    if (!promotion) return;
    alone.hidden = promotion.stages.at(-1).name !== "advanced";
    redraw(commit, promotion.commit, () => [el("code", promotion.commit.slice(0, 7)), " ", promotion.subject]);
    redraw(list, promotion.stages, () => promotion.stages.map(stageRow));
  }
  return { node, draw };
}
