// A pipeline's section: its heading, filters, figures and cards.

const CHARTS = {
  time: timeChart,
  ranking: rankingChart,
  shares: rankingChart,
  latest: latestRoutesChart,
  hours: hoursChart,
  map: mapChart,
};

/** Unpacks its facts, and finds which days it has for each value of its choice. */
async function prepare(section) {
  const facts = await Promise.all(
    Object.entries(section.facts).map(async ([name, packed]) => [name, await Fact.unpack(packed)]),
  );
  section.facts = Object.fromEntries(facts);
  for (const [label, grouping] of Object.entries(section.groupings ?? {}))
    for (const [, fact] of facts) fact.addLabel(label, grouping);
  section.loaded = new Map([[undefined, new Set()]]);
  const calendar = section.facts[section.calendar];
  const parts = section.choice ? [section.choice] : [];
  for (const measure of calendar?.measures.keys() ?? []) {
    for (const [day, ...rest] of calendar.sums(measure, { by: ["@day", ...parts] })) {
      section.loaded.get(undefined).add(day);
      if (!section.choice) continue;
      section.loaded.set(rest[0], (section.loaded.get(rest[0]) ?? new Set()).add(day));
    }
  }
  section.choices = [...section.loaded.keys()].filter(Boolean).sort().reverse();
  const listed = section.listings.flatMap(({ day, rows }) =>
    day === null ? [] : rows.map((row) => dayOf(row[day]?.slice(0, 10))),
  );
  const days = calendar
    ? [...section.loaded.get(undefined)]
    : [...Object.values(section.facts).flatMap((fact) => fact.span), ...listed.filter((day) => day !== null)];
  // So that the days of a failed first load are shown as missing.
  const troubled = report.troubles.filter(
    (each) => calendar && each.section === section.name && each.kind === "failed",
  );
  const ends = [...days, ...troubled.flatMap(({ spans }) => spans.flat().map(dayOf))];
  section.dataSpan = [lowest(days), highest(days)];
  section.span = [lowest(ends), highest(ends)];
  section.element = make("section", { "data-section": section.name });
}

function filterButtons(question) {
  const { section } = question;
  const chip = (key, isPressed, onclick, ...text) =>
    make("button.chip", { "data-key": key, "aria-pressed": isPressed, onclick }, text);
  const choose = (part) => () => view.set({ [`${section.name}.${section.choice}`]: part });
  const hasChoices = section.choices.length > 1 || question.choice !== undefined;
  return make(
    "div.filters",
    { role: "group", "aria-label": `Filters of ${section.title}` },
    question.narrowing.map(([label, value]) =>
      chip(
        label,
        true,
        () => view.toggle(section, label, value),
        question.filterText([label, value]),
        make("span.screen", { "aria-hidden": true }, " ✕"),
      ),
    ),
    hasChoices &&
      make(
        "div",
        {},
        make("span.note", {}, section.filters[section.choice]),
        [null, ...section.choices].map((part) =>
          chip(`choice ${part}`, part === (question.choice ?? null), choose(part), part ?? "all"),
        ),
      ),
  );
}

function drawSection(section) {
  const question = new Question(section);
  const days = question.loadedDays(question.range);
  const span = days.length
    ? rangeText([days[0], days.at(-1)])
    : !section.calendar && question.range && !question.isOpen && rangeText(question.range);
  const heading = make(
    "div.heading",
    {},
    make(
      "div",
      {},
      make("h2", { tabindex: -1 }, section.title),
      make("p", {}, `${section.description} `, make("span.span", {}, span)),
    ),
    filterButtons(question),
  );
  const listings = section.listings.map((listing) => listingCard(listing, question));
  if (view.isOutside || (section.calendar && !days.length)) {
    const undated = listings.filter((_, index) => section.listings[index].day === null);
    fill(section.element, heading, nothingNote(question), make("div.cards", {}, paired(undated)));
    return;
  }
  const about = ({ facts }) => new Question(section, section.facts[facts[0]]);
  const tiles = [
    section.figures.map((figure) => figureTile(figure, about(figure))),
    section.facts.quality && rejectedTile(question),
    section.calendar && daysTile(question),
  ];
  const charts = section.charts.map((chart, index) => {
    const own = about(chart);
    const content = { title: chart.title, note: chart.note, ...CHARTS[chart.kind](chart, own) };
    const follows = (label) => label !== chart.by && own.source(chart, chart.by).fact.labels.has(label);
    return card(`${section.name} ${index}`, { ...content, holds: () => holdingsOf(own, follows) });
  });
  fill(
    section.element,
    heading,
    make("dl", {}, tiles),
    section.calendar && gapsNote(question),
    make("div.cards", {}, paired([...charts, ...listings])),
  );
}

function nothingNote(question) {
  const own = question.loadedDays(question.section.span);
  const ends = [own[0], own.at(-1)];
  const missing = view.isOutside
    ? `${rangeText(question.range)} is not in this copy. `
    : question.range
      ? `No data in ${rangeText(question.range)} (${counted(lengthOf(question.range), "day")}). `
      : "No data yet. ";
  const jump =
    own.length > 0 && make("button.button.screen", { onclick: () => view.setRange(ends) }, `Show ${rangeText(ends)}`);
  return make("p.nothing", {}, missing, jump);
}
