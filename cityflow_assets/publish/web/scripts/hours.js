// A week's hours as a grid of shades.

const HOURS = [...Array(24).keys()];

/** Each type is averaged over its own days: a day on which it is not loaded must not lower the sum of all. */
function hourlyAverages(chart, question, { fact, scope }) {
  const dayCounts = new Map(question.parts.map((part) => [part, WEEKDAYS.map(() => 0)]));
  for (const [part, counts] of dayCounts)
    for (const day of question.loadedDays(question.range, part)) counts[weekdayOf(day)]++;
  // On a weekday that is loaded, an hour without trips is a zero, not a gap.
  const averages = WEEKDAYS.map((_, weekday) =>
    HOURS.map(() => ([...dayCounts.values()].some((counts) => counts[weekday]) ? 0 : null)),
  );
  for (const [part, weekday, hour, total] of fact.sums(chart.measure, {
    ...scope,
    by: [question.section.choice, "@weekday", chart.by],
  })) {
    const days = dayCounts.get(part)?.[weekday];
    if (days) averages[weekday][hour] += total / days;
  }
  return averages;
}

function hoursChart(chart, question) {
  const source = question.source(chart);
  const averages = hourlyAverages(chart, question, source);
  const rows = averages.flatMap((own, weekday) =>
    own.map((value, hour) => [WEEKDAYS[weekday], hour, value === null ? null : Number(value.toFixed(2))]),
  );
  const draw = () => {
    const most = highest(rows.map((row) => row[2])) || 1;
    const cells = rows.map(([, , value]) =>
      make("i", { style: value === null ? null : `--tone: ${shade(value / most)}` }),
    );
    const grid = make(
      "div.hours",
      {},
      WEEKDAYS.map((name, weekday) => [make("span.weekday", {}, name), cells.slice(weekday * 24, weekday * 24 + 24)]),
      make("span"),
      HOURS.map((hour) => make("span", {}, hour % 3 ? "" : `${hour}h`)),
    );
    const tell = (index) => {
      const [weekday, hour, value] = rows[index];
      return [`${weekday} ${hour}:00`, value === null ? "No data" : `${chart.unit} per hour: ${twoPlaces(value)}`];
    };
    return [
      explorable(grid, { title: chart.title, ...itemsOf(cells), across: 24, tell }),
      legend(
        [0, 0.25, 0.5, 0.75, 1].map((share) => [compact(share * most), shade(share)]),
        `${chart.unit.toLowerCase()} per hour`,
      ),
    ];
  };
  const columns = [textColumn("Weekday"), numberColumn("Hour"), numberColumn(`${chart.unit} per hour`, twoPlaces)];
  return {
    caveats: source.caveats,
    table: { columns, rows: rows.filter((row) => row[2] !== null) },
    draw,
    isWide: true,
  };
}
