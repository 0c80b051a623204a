// Bars behind their labels, largest first. A label has the whole width and wraps, so it is never cut.

const MOST_BARS = 12;

/** A bar is { value, name, amount }. `choose` gets the value of the one that is clicked. */
function barsOf(title, bars, { format, total, chosen, choose }) {
  const longest = highest(bars.map(({ amount }) => Math.abs(amount))) || 1;
  const shown = bars.filter(({ value }, index) => index < MOST_BARS || (choose && value === chosen));
  const item = ({ value, name, amount }) => {
    const isButton = choose && value !== OTHERS;
    const action = { "aria-pressed": value === chosen, "data-key": `${title} ${value}`, onclick: () => choose(value) };
    return make(
      amount < 0 ? "li.negative" : "li",
      {},
      make(
        isButton ? "button" : "div",
        isButton ? action : {},
        make("i", { style: `width: ${(100 * Math.abs(amount)) / longest}%` }),
        make("span", {}, name),
        make("span.amount", {}, format(amount), total > 0 && make("small", {}, STYLES.percent(amount / total))),
      ),
    );
  };
  return [
    make("ol.ranking", {}, shown.map(item)),
    make(
      "p.note",
      {},
      bars.length > MOST_BARS && `The ${MOST_BARS} largest of ${whole(bars.length)}. `,
      choose && make("span.screen", {}, "Click one to filter by it."),
    ),
  ];
}

function largestFirst(bars) {
  return bars.sort(
    (one, other) =>
      (one.value === OTHERS) - (other.value === OTHERS) ||
      other.amount - one.amount ||
      compareText(one.name, other.name),
  );
}

/** The sums by the chart's label. A filter on that label marks its bar, and hides no other. */
function rankedBy(chart, question) {
  const { section } = question;
  const source = question.source(chart, chart.by);
  const sums = source.fact.sums(chart.measure, { ...source.scope, by: [chart.by] });
  const bars = largestFirst(sums.map(([value, amount]) => ({ value, amount, name: question.nameOf(chart.by, value) })));
  const choose = Object.hasOwn(section.filters, chart.by) ? (value) => view.toggle(section, chart.by, value) : null;
  const heading = choose ? section.filters[chart.by] : capitalized(chart.by);
  const table = {
    columns: [textColumn(heading), numberColumn(chart.unit, source.format)],
    rows: bars.map(({ name, amount }) => [name, amount]),
  };
  return { ...source, bars, table, choose, chosen: question.filters.get(chart.by) };
}

function rankingChart(chart, question) {
  const ranked = rankedBy(chart, question);
  const amounts = ranked.bars.map(({ amount }) => amount);
  const total = chart.kind === "shares" && lowest(amounts) >= 0 ? sum(amounts) : 0;
  return { ...ranked, draw: () => barsOf(chart.title, ranked.bars, { ...ranked, total }) };
}

/** Only the busiest routes of each month and type are stored, so neither months nor types can be added up. */
function latestRoutesChart(chart, question) {
  const { fact, scope, range, format } = question.source(chart);
  const { choice } = question.section;
  const months = new Map(
    question.parts.flatMap((part) =>
      question
        .loadedDays(range && question.range, part)
        .slice(-1)
        .map((day) => [part, day]),
    ),
  );
  const bars = largestFirst(
    [...months].flatMap(([part, day]) => {
      const own = {
        range: GRAINS.month(day),
        filters: new Map([...scope.filters, [choice, part]]),
        by: ["zone", chart.by],
      };
      return fact
        .sums(chart.measure, own)
        .map(([from, to, amount]) => ({
          amount,
          name: `${question.nameOf("zone", from)} to ${question.nameOf("zone", to)}${months.size > 1 ? ` (${part})` : ""}`,
        }));
    }),
  );
  const isOneMonth = new Set([...months.values()].map(monthText)).size === 1;
  const shown = isOneMonth
    ? monthText([...months.values()][0])
    : [...months].map(([part, day]) => `${part} ${monthText(day)}`).join(", ");
  const isAsked = isOneMonth && isSameRange(question.range, GRAINS.month([...months.values()][0]));
  return {
    caveats: months.size && !isAsked ? [`Covers only the latest month, whole: ${shown}.`] : [],
    table: {
      columns: [textColumn("Route"), numberColumn(chart.unit, format)],
      rows: bars.map(({ name, amount }) => [name, amount]),
    },
    draw: () => barsOf(chart.title, bars, { format }),
  };
}
