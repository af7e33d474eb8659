// The checks of the target: each one's verdict, and a plot of the pods on the target against those on the stable revision.

import { badge, el, redraw, sentence } from "./dom.js";

const HEALTHS = { Passed: "Healthy", Pending: "Progressing", Error: "Warning", Failed: "Failed" };
const [WIDTH, HEIGHT, MARGIN] = [320, 96, 5];

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) if (value !== undefined) node.setAttribute(name, value);
  node.append(...children.flat());
  return node;
}

function plot({ name, points, limits, revision, baselineRevision, shown }, palette) {
  const times = points.map((point) => Date.parse(point.at));
  const share = (value, from, to) => (to > from ? (value - from) / (to - from) : 0.5);
  const x = (index) => MARGIN + share(times[index], times[0], times.at(-1)) * (WIDTH - 2 * MARGIN);
  const y = (value) => HEIGHT - MARGIN - share(value, shown.low.value, shown.high.value) * (HEIGHT - 2 * MARGIN);
  const series = (field, its) => {
    const dots = points.flatMap((point, index) => (point[field] === undefined ? [] : [[x(index), y(point[field])]]));
    return svg(
      "g",
      { class: field, "data-colour": palette.colours[its] },
      svg("polyline", { points: dots.join(" ") }),
      dots.map(([cx, cy]) => svg("circle", { cx, cy, r: 2.5 })),
    );
  };
  const label = `${name}: ${shown.value} on the target, ${shown.baseline} on the stable revision`;
  const clock = (time) => el("span", new Date(time).toLocaleTimeString());
  return el(
    "div.plot",
    el("div.scale.muted", el("span", shown.high.text), el("span", shown.low.text)),
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label },
      limits.map((limit) => svg("line", { class: "limit", x1: 0, x2: WIDTH, y1: y(limit), y2: y(limit) })),
      series("baseline", baselineRevision),
      series("value", revision),
    ),
    el("div.times.muted", clock(times[0]), times.length > 1 && clock(times.at(-1))),
  );
}

function checkRow(check, set, palette) {
  const chip = (revision) => palette.chip(set.revisions.find((it) => it.revision === revision) ?? { revision });
  const fact = (label, ...value) => el("div", el("span.muted", label), " ", value);
  return el(
    "div.check",
    el(
      "div",
      el("div.line", el("strong", check.name), check.version, badge(HEALTHS[check.verdict], check.verdict)),
      fact("target", chip(check.revision), " ", check.shown.value),
      fact("stable", chip(check.baselineRevision), " ", check.shown.baseline),
      fact("limit", check.limit),
      check.message && el("p", sentence(check.message)),
    ),
    check.points?.length > 0 && plot(check, palette),
  );
}

export function checksCard(palette) {
  const list = el("div");
  const node = el("section.card.checks", { hidden: "" }, el("header", el("h2", "Checks")), list);
  function draw(set) {
    node.hidden = set.checks.length === 0;
    redraw(list, [set.checks, set.revisions, palette], () => set.checks.map((check) => checkRow(check, set, palette)));
  }
  return { node, draw };
}
