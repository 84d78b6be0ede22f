// What the Review view shows: piles of images, with the user's ticks and typed names.
// The page is drawn from this and never the reverse, so drawing it again loses nothing.

/** What has been made of a pile's images, in the form that the routes take. */
export const WAITING = {};
export const BACKGROUND = { background: true };

export const isWaiting = (pile) => pile.decision === WAITING;
const isSame = (a, b) => a.label === b.label && a.background === b.background;
let keys = 0;
const pileOf = (images, decision = WAITING) => ({ key: ++keys, images, decision, name: "" });

export class Piles {
  all = [];
  open = null;
  unticked = new Set(); // Images' ids.

  get waiting() {
    return this.all.filter(isWaiting);
  }

  get labelled() {
    return this.all.filter((pile) => !isWaiting(pile));
  }

  get ticked() {
    return this.open.images.filter(({ id }) => !this.unticked.has(id));
  }

  tick(images, ticked) {
    for (const { id } of images) ticked ? this.unticked.delete(id) : this.unticked.add(id);
  }

  /** Take in the server's listing. A waiting image that is in a pile already stays in it. */
  update({ groups, labelled }) {
    const listed = new Map(groups.flatMap(({ images }) => images.map((one) => [one.id, one])));
    const homes = new Map();
    for (const pile of this.all) {
      pile.images = isWaiting(pile) ? pile.images.flatMap(({ id }) => listed.get(id) ?? []) : [];
      for (const { id } of pile.images) homes.set(id, pile);
    }
    for (const { images } of groups) this.#place(images, homes);
    for (const { label, images } of labelled)
      this.#labelledAs(label === null ? BACKGROUND : { label }).images = images;
    this.#tidy();
  }

  /** Put a group's new images with the most of its others, or in a pile of their own. */
  #place(images, homes) {
    const arrived = images.filter(({ id }) => !homes.has(id));
    if (!arrived.length) return;
    const placed = images.filter(({ id }) => homes.has(id));
    const [home] = [...Map.groupBy(placed, ({ id }) => homes.get(id))]
      .sort((a, b) => b[1].length - a[1].length)
      .map(([pile]) => pile);
    if (!home && images.length > 1) return void this.all.push(pileOf(arrived));
    const pile = home ?? this.all.find(({ unlike }) => unlike) ?? this.#add({ unlike: true });
    const begun = pile.name || pile.images.some(({ id }) => this.unticked.has(id));
    // Nobody has looked at these yet, so a name that was meant for the others must not reach them.
    if (begun || (pile.unlike && pile.images.length)) this.tick(arrived, false);
    if (pile.unlike && pile.images.length === 1 && !begun) this.tick(pile.images, false);
    pile.images.push(...arrived);
  }

  #add(fields) {
    this.all.push({ ...pileOf([]), ...fields });
    return this.all.at(-1);
  }

  #labelledAs(decision) {
    return this.labelled.find((pile) => isSame(pile.decision, decision)) ?? this.#add({ decision });
  }

  /** Drop empty piles. If the open one goes, the next that waits opens. */
  #tidy() {
    const place = Math.max(this.all.indexOf(this.open), 0);
    const inTurn = [...this.all.slice(place), ...this.all.slice(0, place)];
    this.all = this.all.filter(({ images }) => images.length);
    if (this.all.includes(this.open)) return;
    this.open = inTurn.find((pile) => isWaiting(pile) && pile.images.length) ?? null;
  }

  /** Take images out of the piles. With a `decision`, they go to its pile. */
  move(images, decision) {
    const ids = new Set(images.map(({ id }) => id));
    for (const pile of this.all) pile.images = pile.images.filter(({ id }) => !ids.has(id));
    this.tick(images, true);
    const pile = decision && (decision === WAITING ? this.#add({}) : this.#labelledAs(decision));
    pile?.images.unshift(...images.map((image) => ({ ...image, exported: false })));
    this.#tidy();
    return pile;
  }

  /** Leave the first of `parts` in a pile, and put the others in new piles behind it. */
  split(pile, parts) {
    this.tick(pile.images, true);
    Object.assign(pile, { images: parts[0], unlike: false });
    this.all.splice(this.all.indexOf(pile) + 1, 0, ...parts.slice(1).map((part) => pileOf(part)));
  }

  mergeIntoOpen(pile) {
    this.open.images.push(...pile.images.splice(0));
    this.open.name ||= pile.name;
    this.#tidy();
  }

  /** Return the pile that is listed `steps` after the open one. */
  neighbour(steps) {
    const listed = [...this.waiting, ...this.labelled];
    return listed[listed.indexOf(this.open) + steps];
  }
}
