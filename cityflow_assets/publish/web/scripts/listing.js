// A table's own rows, which are never added up. Where its first column is a key, a number is drawn against it.

function listingCard(listing, question) {
  const { section, range, isOpen } = question;
  const key = `${section.name} ${listing.title} rows`;
  const columns = listing.columns.map(([title, kind]) => ({ title, kind }));
  const caveats = [];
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
  const content = {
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
    plotOf(key, columns, rows, plotted),
    legend([[`${columns[plotted].title} by ${columns[0].title}`, "var(--accent)"]]),
  ];
  return card(key, { ...content, tools, draw, isWide: false });
}

/** Text is ranked. Dates and numbers stay in their order. */
function plotOf(title, columns, rows, plotted) {
  const points = rows.map((row) => ({
    name: row[0] ?? "(none)",
    text: row[plotted],
    amount: Number(row[plotted] ?? NaN),
  }));
  const finite = points.filter(({ amount }) => Number.isFinite(amount));
  if (columns[0].kind === "text") {
    const format = finite.every(({ amount }) => Number.isInteger(amount))
      ? whole
      : numberFormat({ maximumFractionDigits: 4 });
    return barsOf(title, largestFirst(finite), { format });
  }
  if (columns[0].kind === "date") points.sort((one, other) => compareText(one.name, other.name));
  const slots = points.map(({ name, text, amount }) => ({
    tick: name,
    values: [Number.isFinite(amount) ? amount : null],
    lines: () => [name, `${columns[plotted].title}: ${text ?? "none"}`],
  }));
  return columnsOf(title, slots, ["var(--accent)"]);
}
