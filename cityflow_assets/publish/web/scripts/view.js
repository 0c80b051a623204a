// What the reader has chosen. It is kept in the address's fragment, so a view can be bookmarked, sent and gone back to.

const report = JSON.parse(document.getElementById("report").textContent);

const view = {
  values: new URLSearchParams(location.hash.slice(1)),
  listeners: [],

  get(name) {
    return this.values.get(name);
  },

  /** Null takes a choice away. */
  set(changes) {
    for (const [name, value] of Object.entries(changes)) {
      if (value === null) this.values.delete(name);
      else this.values.set(name, value);
    }
    try {
      history.pushState(null, "", `#${this.values}`);
    } catch {
      // A mail program's preview has no address of its own.
    }
    this.announce();
  },

  announce() {
    hideTip();
    for (const listener of this.listeners) listener();
  },

  /** The days in the address, in order. An open end is null. */
  get chosen() {
    const own = [dayOf(this.get("from")), dayOf(this.get("to"))];
    return own.includes(null) ? own : own.sort((one, other) => one - other);
  },

  /** Whether a limited page has none of the chosen days. */
  get isOutside() {
    const [[start, end], [first, last]] = [report.period.map(dayOf), this.chosen];
    return (first ?? -Infinity) > (end ?? Infinity) || (last ?? Infinity) < (start ?? -Infinity);
  },

  /** The chosen days, within those of a limited page unless it has none of them. An open end is null. */
  get asked() {
    const [[start, end], [first, last]] = [report.period.map(dayOf), this.chosen];
    if (this.isOutside) return [first ?? last, last ?? first];
    const within = (day) => Math.max(start ?? -Infinity, Math.min(day, end ?? Infinity));
    return [first === null ? start : within(first), last === null ? end : within(last)];
  },

  setRange([first, last]) {
    this.set({ from: first === null ? null : isoOf(first), to: last === null ? null : isoOf(last) });
  },

  filters({ name, filters }) {
    const chosen = Object.keys(filters).map((label) => [label, this.get(`${name}.${label}`)]);
    return new Map(chosen.filter(([, value]) => value !== null));
  },

  /** Choosing the same value again takes the filter away. */
  toggle(section, label, value) {
    const name = `${section.name}.${label}`;
    this.set({ [name]: this.get(name) === value ? null : value });
  },
};

addEventListener("popstate", () => {
  view.values = new URLSearchParams(location.hash.slice(1));
  view.announce();
});
