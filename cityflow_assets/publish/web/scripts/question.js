// A section under the reader's choices: which days, which filters, and which fact can answer for a figure or chart.

class Question {
  /** For one figure or chart, `fact` is its first. Where the section has no calendar, that fact's own days serve. */
  constructor(section, fact, filters = view.filters(section)) {
    this.section = section;
    this.fact = fact;
    this.table = fact?.table;
    const isOwnCalendar = !section.calendar && fact?.grain === "day" && fact.dailyFrom === -Infinity;
    this.hasCalendar = Boolean(section.calendar || isOwnCalendar);
    this.loaded = isOwnCalendar ? new Map([[undefined, fact.daysWithRows()]]) : section.loaded;
    this.ownDaysByPart = new Map();
    this.filters = filters;
    this.choice = this.filters.get(section.choice);
    const [first, last] = view.asked;
    const [start, end] = section.span;
    this.isOpen = first === null && last === null;
    // An open end goes as far as the section's data does.
    const range = [first ?? Math.min(start, last ?? Infinity), last ?? Math.max(end, first ?? -Infinity)];
    this.range = range.every(Number.isFinite) ? range : null;
  }

  /** The same question, with only the filters whose label passes a test. */
  keeping(test) {
    return new Question(this.section, this.fact, new Map([...this.filters].filter(([label]) => test(label))));
  }

  /** How a label's value is shown. */
  nameOf(label, value) {
    const names = this.section.names?.[label];
    return names && Object.hasOwn(names, value) ? names[value] : value;
  }

  /** The values of the section's choice, in one order everywhere; only the chosen one, if there is one. */
  get parts() {
    return this.section.choices.filter((each) => each === (this.choice ?? each));
  }

  /** The days of a range that have data, for a value of the section's choice or else for any. */
  loadedDays(range, part = this.choice) {
    const days = this.loaded.get(part);
    return days && range ? daysOf(overlap(range, this.section.span)).filter((day) => days.has(day)) : [];
  }

  /** The filters other than the choice, such as a store. */
  get narrowing() {
    return [...this.filters].filter(([label]) => label !== this.section.choice);
  }

  /** The fact that tells which days of a range have rows under those filters, if any does. */
  narrowedFact([first]) {
    const { narrowing } = this;
    const isDaily = (fact) => fact.grain === "day" && Math.max(first, this.section.span[0]) >= fact.dailyFrom;
    const follows = (fact) => narrowing.every(([label]) => fact.labels.has(label)) && fact.since === -Infinity;
    const { table } = this.fact ?? this.section.facts[this.section.calendar] ?? {};
    const facts = narrowing.length ? Object.values(this.section.facts) : [];
    return facts.find((fact) => fact.table === table && isDaily(fact) && follows(fact));
  }

  /** Those of the loaded days that have rows under the filters; all of them if no fact can tell. */
  ownDays(range, part = this.choice) {
    const [days, fact] = [this.loadedDays(range, part), this.narrowedFact(range)];
    if (!fact) return days;
    if (!this.ownDaysByPart.has(part)) {
      const filters = part === undefined ? this.narrowing : [[this.section.choice, part], ...this.narrowing];
      this.ownDaysByPart.set(part, fact.daysWithRows(filters));
    }
    return days.filter((day) => this.ownDaysByPart.get(part).has(day));
  }

  /** As in "Store: North". */
  filterText([label, value]) {
    return `${this.section.filters[label]}: ${this.nameOf(label, value)}`;
  }

  /** The failed, held and stale loads of the section and of what the table is built from. */
  get troubles() {
    return this.troublesOf([this.section.name, ...(report.reads[this.table] ?? [])]);
  }

  /** Those of some pipelines and the chosen type, as { kind, range }. */
  troublesOf(pipelines) {
    const own = report.troubles.filter(
      ({ section, part }) => pipelines.includes(section) && (!part || part === (this.choice ?? part)),
    );
    return own.flatMap(({ kind, spans }) => spans.map((span) => ({ kind, range: span.map(dayOf) })));
  }

  /** For a figure or chart: its fact, the `scope` to add it up in, and `caveats` on whatever it cannot follow. */
  source({ facts, measure, style, per }, ownLabel) {
    const filters = new Map([...this.filters].filter(([label]) => label !== ownLabel));
    const ignored = (fact) => [...filters.keys()].filter((label) => !fact.labels.has(label));
    const fact = facts
      .map((name) => this.section.facts[name])
      .filter(({ since }) => !(this.range?.[0] < since))
      .reduce((best, each) => (ignored(each).length < ignored(best).length ? each : best));
    const range = this.range && fact.covered(this.range);
    const caveats = ignored(fact).map((label) => {
      const later = facts.map((name) => this.section.facts[name]).find((each) => each.labels.has(label));
      const isTooEarly = later?.since > this.range?.[0];
      const remedy = isTooEarly ? `, unless the days start in ${monthText(later.since)} or later` : "";
      return `Not filtered by ${this.section.filters[label].toLowerCase()}${remedy}.`;
    });
    if (!fact.isDated && !this.isOpen) caveats.push("It has no day column, so it covers all days.");
    else if (range && !this.isOpen && !isSameRange(range, this.range)) {
      const since = Number.isFinite(fact.dailyFrom) ? ` before ${monthText(fact.dailyFrom)}` : "";
      // A limited page has no days outside its period, except in tables that are stored by week or month.
      const [start, end] = since ? report.period.map(dayOf) : [];
      const shown = overlap(range, [start ?? -Infinity, end ?? Infinity]);
      const grain = since ? "month" : fact.grain;
      if (!isSameRange(shown, this.range)) caveats.push(`Kept by ${grain}${since}, so this covers ${rangeText(shown)}.`);
    }
    const format = STYLES[style] ?? (per || fact.measures.get(measure).places !== 0 ? twoPlaces : whole);
    return { fact, range, caveats, format, scope: { range: this.isOpen ? null : range, filters } };
  }

  /** A caveat on the values of the choice that have rows, but not this measure. */
  leftOut({ fact, scope }, measure) {
    const { choice } = this.section;
    const [count] = fact.measures.keys();
    if (!fact.labels.has(choice) || this.choice || measure === count) return [];
    const having = (name) => fact.sums(name, { ...scope, by: [choice] }).map(([part]) => part);
    const recorded = having(measure);
    const lacking = having(count).filter((part) => !recorded.includes(part));
    return lacking.length && recorded.length ? [`Leaves out ${lacking.join(" and ")}: not recorded.`] : [];
  }
}
