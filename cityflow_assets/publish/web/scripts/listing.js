// A table's own rows, which are never added up. Where its first column is a key, a number is drawn against it.

const LONGEST_OPEN_GAP = 31;

function listingCard(listing, question) {
  const { section, range, isOpen } = question;
  const key = `${section.name} ${listing.title} rows`;
  const columns = listing.columns.map(([title, kind], index) => ({
    title,
    kind,
    format: kind === "number" ? formatOf(listing.rows.map((row) => row[index])) : String,
  }));
  const caveats = present([listing.cut]);
  let { rows } = listing;
  if (!isOpen && listing.day === null) caveats.push("It has no day column, so it covers all days.");
  else if (!isOpen) {
    const [first, last] = view.asked;
    const around = GRAINS[listing.grain];
    const isWithin = (day) => day !== null && around(day)[1] >= (first ?? -Infinity) && day <= (last ?? Infinity);
    rows = rows.filter((row) => isWithin(dayOf(row[listing.day]?.slice(0, 10))));
    const covered = range && [around(range[0])[0], around(range[1])[1]];
    if (range && !isSameRange(covered, range))
      caveats.push(`Kept by ${listing.grain}, so this covers ${rangeText(covered)}.`);
  }
  const troubles = question
    .troublesOf(report.reads[listing.table] ?? [])
    .filter((each) => isOpen || listing.day === null || lengthOf(overlap(each.range, range)));
  caveats.push(...new Set(troubles.map(({ kind }) => `${TROUBLES[kind]} in what it reads.`)));
  for (const [label, value] of question.filters) {
    const index = columns.findIndex(({ title }) => title === label);
    if (index < 0) caveats.push(`Not filtered by ${section.filters[label].toLowerCase()}.`);
    else rows = rows.filter((row) => (row[index] ?? "(none)") === value);
  }
  const byDay =
    !isOpen && range && listing.day !== null ? ` Rows whose ${columns[listing.day].title} is in these days.` : "";
  const days = listing.day === null ? [] : rows.map((row) => dayOf(row[listing.day]?.slice(0, 10)));
  const gaps = listing.cut ? [] : gapsBetween(days, listing.grain, isOpen ? null : range);
  const span = spanOf(days, listing.grain);
  const content = {
    holds: () => ({
      range: listing.day === null ? null : isOpen ? span : range,
      filters: holdingsOf(question, (label) => columns.some(({ title }) => title === label)).filters,
      doubts: gaps.length ? [gapsText(["No rows", gaps])] : [],
    }),
    title: listing.title,
    note: listing.note + byDay,
    caveats,
    table: { columns, rows },
    isWide: columns.length > 4,
  };
  if (!listing.plotted.length) return card(key, content);

  const name = `${section.name}.${listing.title}.shows`;
  const plotted = listing.plotted.find((index) => columns[index].title === view.get(name)) ?? listing.plotted.at(-1);
  const options = listing.plotted.map((index) =>
    make("option", { selected: index === plotted ? "" : null }, columns[index].title),
  );
  const onchange = ({ target }) => view.set({ [name]: columns[listing.plotted[target.selectedIndex]].title });
  const tools =
    options.length > 1 &&
    make("select", { "aria-label": `Number shown of ${listing.title}`, "data-key": name, onchange }, options);
  const draw = () => [
    plotOf(key, columns, rows, plotted, listing.day === 0 ? gaps : [], listing.grain),
    legend([[`${columns[plotted].title} by ${columns[0].title}`, "var(--accent)"]]),
    listing.day === 0 && gaps.length > 0 && make("div.caveat", {}, "No rows: ", namedRanges(gaps)),
  ];
  return card(key, { ...content, tools, draw, isWide: false });
}

/** From the first of some days to the last, in whole days, weeks or months. Null if there are none. */
function spanOf(days, grain) {
  const known = days.filter((day) => day !== null);
  return known.length ? [GRAINS[grain](lowest(known))[0], GRAINS[grain](highest(known))[1]] : null;
}

/** The ranges in which none of the days falls: within `range`, or else between the first day and the last. */
function gapsBetween(days, grain, range) {
  const [first, last] = range ?? spanOf(days, grain) ?? [1, 0];
  const held = [...new Set(days)].filter((day) => day !== null).sort((one, other) => one - other);
  const starts = [first, ...held.map((day) => GRAINS[grain](day)[1] + 1)];
  return starts.map((start, index) => [start, (held[index] ?? last + 1) - 1]).filter(lengthOf);
}

/** An empty slot for each day, week or month of a gap. One that would crowd out the data shrinks to a single slot. */
function gapSlots([first, last], grain) {
  const slot = (range, isGap) => ({
    name: isoOf(range[0]),
    tick: isGap ? "" : isoOf(range[0]),
    values: [null],
    isGap,
    lines: () => [rangeText(range), "No data"],
  });
  const slots = [];
  for (let day = first; day <= last && slots.length <= LONGEST_OPEN_GAP; day = GRAINS[grain](day)[1] + 1)
    slots.push(slot(GRAINS[grain](day)));
  return slots.length > LONGEST_OPEN_GAP ? [slot([first, last], true)] : slots;
}

/** Text is ranked. Dates and numbers go from the lowest up. */
function plotOf(title, columns, rows, plotted, gaps, grain) {
  const { format } = columns[plotted];
  const points = rows.map((row) => ({
    name: row[0] ?? "(none)",
    text: row[plotted],
    amount: Number(row[plotted] ?? NaN),
  }));
  if (columns[0].kind === "text")
    return barsOf(title, largestFirst(points.filter(({ amount }) => Number.isFinite(amount))), { format });
  const slots = [
    ...points.map(({ name, text, amount }) => ({
      name,
      tick: name,
      values: [Number.isFinite(amount) ? amount : null],
      lines: () => [name, `${columns[plotted].title}: ${text === null ? "none" : format(text)}`],
    })),
    ...gaps.flatMap((gap) => gapSlots(gap, grain)),
  ];
  const compare = columns[0].kind === "date" ? compareText : (one, other) => one - other;
  return columnsOf(title, slots.toSorted((one, other) => compare(one.name, other.name)), ["var(--accent)"]);
}
