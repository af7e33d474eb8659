// A set's changes and the actions on it, newest first. A change leads to its diff, and its commit to the git host.

import { ago, badge, count, el, redraw, sentence } from "./dom.js";

const OUTCOMES = {
  Stable: "Healthy",
  Progressing: "Progressing",
  Rejected: "Failed",
  Refused: "Failed",
  Superseded: "Unknown",
};
/** The rest are shown on request. */
const SHOWN = 20;

function remark({ approximate, earlierCommits }) {
  if (approximate) return "Or a commit before it";
  return earlierCommits > 0 && `The last of ${earlierCommits + 1} commits that changed the files`;
}

function arrival({ seenAt, firstPodAt, lastPodAt }) {
  const after = (time) => `${((new Date(time) - new Date(seenAt)) / 1000).toFixed(1)} s`;
  return firstPodAt && `First pod after ${after(firstPodAt)}${lastPodAt ? `, last after ${after(lastPodAt)}` : ""}`;
}

function actionRow({ action, subject, nonce, user, reason, until, result, time }) {
  const named = action.endsWith("pin") ? subject.slice(0, 7) : nonce ? subject.slice(-12) : subject;
  return el(
    "li.action",
    el(
      "div.row",
      el("div.line", el("strong", action), el("code", named), until && el("span.muted", `until ${until}`)),
      reason && el("div.subject", reason),
      el("div.muted", el("bdi", user ?? "An unknown user"), " · ", ago(time)),
      result && !result.accepted && el("div.cause", "Ignored: ", result.message),
    ),
  );
}

/** The revision that a change replaced in its version. */
function before({ changes }, change) {
  const isEarlier = (it) => it.version === change.version && it.revision && it.revision !== change.revision;
  return changes.slice(changes.indexOf(change) + 1).find(isEarlier)?.revision ?? "none";
}

export function historyCard(palette) {
  let showsAll = false;
  let drawAgain;
  const list = el("div");
  const node = el("section.card", el("header", el("h2", "History")), list);

  function changeRow(set, change, current, podCounts) {
    const { commit, revision, version, outcome } = change;
    // A revert gives a revision a second row; its pods belong to the newest.
    const pods = set.changes.find((it) => it.revision === revision) === change && podCounts[revision];
    const query = revision && new URLSearchParams({ from: before(set, change), to: revision });
    const row = el(
      revision ? "a.row" : "div.row",
      {
        href: query && `#/${set.namespace}/${set.name}?${query}`,
        "data-key": `${commit} ${revision} ${change.seenAt}`,
        "data-colour": palette.colours[revision],
        "aria-current": change === current && "true",
      },
      el(
        "div.line",
        palette.chip(change),
        badge(OUTCOMES[outcome], outcome),
        version && el("span.role", version),
        pods && count(pods, "pod"),
      ),
      el("div.subject", change.subject),
      el("div.muted", change.author && [el("bdi", change.author), " · "], ago(change.seenAt ?? change.time)),
      [remark(change), arrival(change)].map((text) => text && el("div.muted", text)),
      change.cause && el("div.cause", change.cause),
    );
    const label = commit && `Commit ${commit.slice(0, 7)} at the git host`;
    const link = {
      href: set.commitPage + commit,
      target: "_blank",
      rel: "noreferrer",
      title: label,
      "aria-label": label,
    };
    return el("li", row, commit && set.commitPage && el("a.host", link, "↗"));
  }

  function rows(set, { chosen, podCounts }) {
    const time = (item) => new Date((item.action ? item.time : item.seenAt) ?? 0);
    const items = [...set.changes, ...set.actions].sort((one, other) => time(other) - time(one));
    if (!items.length) return el("p.empty", "The source has given no revision yet.");
    const shown = showsAll ? items : items.slice(0, SHOWN);
    function showAll() {
      showsAll = true;
      drawAgain();
    }
    const leadsToChosen = set.changes.filter((it) => it.revision === chosen.to);
    const current = leadsToChosen.find((it) => before(set, it) === chosen.from) ?? leadsToChosen[0];
    const row = (item) => (item.action ? actionRow(item) : changeRow(set, item, current, podCounts));
    const more = el("button", { type: "button", onclick: showAll }, `Show all ${items.length}`);
    return [
      el("ol.timeline", shown.map(row)),
      shown.length < items.length && el("p.empty", more),
      set.historyTrouble && el("p.empty", sentence(`Only the latest changes are shown, as ${set.historyTrouble}.`)),
    ];
  }

  /** `view` has the pair of revisions that the diff shows, and the number of pods on each revision. */
  function draw(set, view) {
    drawAgain = () => draw(set, view);
    const data = [set.changes, set.actions, set.commitPage, set.historyTrouble, palette, view, showsAll];
    redraw(list, data, () => rows(set, view));
  }

  return { node, draw };
}
