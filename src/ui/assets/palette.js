// Colours for the revisions in use. A revision keeps its colour for as long as it is, and is always named beside it.

import { el, shortName } from "./dom.js";

const COLOURS = 6;

export class Palette {
  colours = {};

  use(revisions) {
    for (const revision of Object.keys(this.colours)) if (!revisions.includes(revision)) delete this.colours[revision];
    for (const revision of revisions) {
      const taken = Object.values(this.colours);
      const free = [...Array(COLOURS).keys()].find((colour) => !taken.includes(colour));
      this.colours[revision] ??= free ?? taken.length % COLOURS;
    }
  }

  /** `change` has a revision, a commit or both. */
  chip(change) {
    const title = [change.commit, change.revision].filter(Boolean).join("\n");
    return el("code.chip", { "data-colour": this.colours[change.revision], title }, shortName(change));
  }
}
