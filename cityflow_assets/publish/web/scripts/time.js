// A measure by day, week or month.

const TROUBLES = { failed: "A load failed", held: "A file is held", stale: "A load is stale" };
const MOST_DAYS = 100;
const MOST_DAYS_BY_WEEK = 400;
const MOST_SLOTS = 8000;
const SHORTEST_GAP = 3;

function grainOf(range, loadedCount, fact) {
  if (range[0] < fact.dailyFrom) return "month";
  if (fact.grain === "week") return "week";
  const [chosen, days] = [view.get("by"), lengthOf(range)];
  if (Object.hasOwn(GRAINS, chosen) && days <= MOST_SLOTS) return chosen;
  return days <= MOST_DAYS ? "day" : days <= MOST_DAYS_BY_WEEK && loadedCount * 2 > days ? "week" : "month";
}

/** The range cut into days, weeks or months, each with its sums by series. */
function bucketsOf(question, { fact, range, scope }, measure, grain, series) {
  const { choice } = question.section;
  const { troubles } = question;
  const buckets = new Map();
  for (let day = range[0]; day <= range[1]; day = GRAINS[grain](day)[1] + 1) {
    const full = GRAINS[grain](day);
    const own = overlap(full, range);
    const flags = [...new Set(troubles.filter((each) => lengthOf(overlap(each.range, own))).map(({ kind }) => kind))];
    buckets.set(full[0], { full, own, flags, loaded: question.ownDays(own).length, values: series.map(() => null) });
  }
  const scale = 10 ** (fact.measures.get(measure).places ?? 0);
  const add = scale > 1 ? (one, other) => Math.round((one + other) * scale) / scale : (one, other) => one + other;
  for (const [day, ...rest] of fact.sums(measure, { ...scope, range, by: choice ? ["@day", choice] : ["@day"] })) {
    const { values } = buckets.get(GRAINS[grain](day)[0]);
    const index = choice ? series.indexOf(rest[0]) : 0;
    values[index] = add(values[index] ?? 0, rest.at(-1));
  }
  for (const each of buckets.values())
    each.total = each.values.reduce((total, value) => (value === null ? total : add(total ?? 0, value)), null);
  return [...buckets.values()];
}

/** Where most buckets are empty, each long run of them becomes one gap, which leaves the room to those with data. */
function withGapsClosed(buckets) {
  const empty = [...buckets.keys()].filter((index) => buckets[index].total === null && !buckets[index].flags.length);
  if (empty.length * 2 <= buckets.length || buckets.length <= 31) return buckets;
  const closed = [...buckets];
  for (const [first, last] of stretches(empty)
    .filter((run) => lengthOf(run) >= SHORTEST_GAP)
    .toReversed()) {
    closed.splice(first, last - first + 1, {
      ...buckets[first],
      isGap: true,
      own: [buckets[first].own[0], buckets[last].own[1]],
    });
  }
  return closed;
}

function timeChart(chart, question) {
  const source = question.source(chart);
  const { fact, range, format, caveats } = source;
  if (!range) return { title: chart.title, table: { columns: [], rows: [] } };
  const { choice } = question.section;
  const { hasCalendar } = question;
  const grain = grainOf(range, hasCalendar ? question.loadedDays(range).length : Infinity, fact);
  const series = choice ? question.parts : [chart.unit];
  const buckets = bucketsOf(question, source, chart.measure, grain, series);
  const isPartial = ({ own, full, loaded }) => (hasCalendar ? loaded : lengthOf(own)) < lengthOf(full);
  const hasTotal = series.length > 1;
  if (range[0] < fact.dailyFrom && !caveats.some((each) => each.startsWith("Kept"))) {
    caveats.push(`Kept by month${fact.dailyFrom < Infinity ? ` before ${monthText(fact.dailyFrom)}` : ""}.`);
  }

  const draw = () => {
    const shown = withGapsClosed(buckets);
    const isShort = lengthOf(range) < 366;
    const slots = shown.map((each) => ({
      ...each,
      isPartial: isPartial(each),
      tick: each.isGap
        ? ""
        : grain === "month"
          ? monthText(each.own[0])
          : dayText(each.own[0]).slice(0, isShort ? -5 : undefined),
      lines: () => [
        grain === "day" && !each.isGap
          ? `${WEEKDAYS[weekdayOf(each.own[0])]} ${dayText(each.own[0])}`
          : rangeText(each.own),
        each.total === null
          ? "No data"
          : each.values.map((value, index) => value !== null && `${series[index]}: ${format(value)}`),
        hasTotal && each.total !== null && `All: ${format(each.total)}`,
        hasCalendar && each.total !== null && isPartial(each) && `${each.loaded} of ${lengthOf(each.full)} days`,
        each.flags.map((kind) => TROUBLES[kind]),
      ],
    }));
    const colours = series.map((name) => (choice ? `var(--${name}, var(--accent))` : "var(--accent)"));
    const drawn = series.map(
      (name, index) => choice && buckets.some(({ values }) => values[index] !== null) && [name, colours[index]],
    );
    const flags = Object.keys(TROUBLES).filter((kind) => buckets.some((each) => each.flags.includes(kind)));
    const zoom = (index) => shown[index].isGap || view.setRange(shown[index].own);
    return [
      columnsOf(`${chart.title} by time`, slots, colours, grain === "day" ? null : zoom),
      legend(
        [...drawn.filter(Boolean), ...flags.map((kind) => [TROUBLES[kind], `var(--${kind})`])],
        slots.some((each) => each.isPartial && each.total !== null) && `Pale: part of a ${grain}`,
        shown.length < buckets.length && "⋯ no data",
      ),
    ];
  };
  const hasDays = hasCalendar && grain !== "day";
  const columns = [
    dateColumn("From"),
    grain !== "day" && dateColumn("To"),
    series.map((name) => numberColumn(name, format)),
    hasTotal && numberColumn("All", format),
    hasDays && numberColumn("Days with data", whole),
  ];
  const rows = buckets
    .filter(({ total }) => total !== null)
    .map(({ own, values, total, loaded }) => [
      ...own.slice(0, grain === "day" ? 1 : 2).map(isoOf),
      ...values,
      ...(hasTotal ? [total] : []),
      ...(hasDays ? [loaded] : []),
    ]);
  caveats.push(...question.leftOut(source, chart.measure));
  return { title: `${chart.title} by ${grain}`, caveats, table: { columns: present(columns), rows }, draw };
}
