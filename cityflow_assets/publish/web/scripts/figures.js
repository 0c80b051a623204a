// The headline figures, each with its change, and the days that they cover.

const MOST_STRETCHES = 3;

function tile(title, value, ...details) {
  const style = `--characters: ${value.length}`;
  return make("div", { "data-figure": title }, make("dt", {}, title), make("dd.value", { style }, value), details);
}

const detail = (kind, ...text) => present(text).length > 0 && make(`dd.${kind}`, {}, text);

function valueOf({ measure, per }, fact, scope) {
  const total = fact.total(measure, scope);
  if (!per || total === null) return total;
  const divisor = fact.total(per, { ...scope, having: measure });
  // Rounded, so that an exact half of a cent is not taken for slightly less.
  return divisor ? Number((total / divisor).toPrecision(14)) : null;
}

function figureTile(figure, question) {
  const source = question.source(figure);
  const { fact, scope, format, caveats } = source;
  const value = valueOf(figure, fact, scope);
  const hasRows = value !== null || fact.total([...fact.measures.keys()][0], scope) !== null;
  return tile(
    figure.title,
    value !== null ? format(value) : hasRows ? "not recorded" : "none",
    value !== null && changeOf(figure, question, source, value),
    detail("note", figure.note),
    detail("caveat", [...caveats, ...question.leftOut(source, figure.measure)].join(" ")),
  );
}

function changeOf(figure, question, { fact, scope, range, format }, value) {
  if (question.isOpen || !fact.isDated || !range) return null;
  const earlier = fact.covered(view.get("against") === "year" ? yearBefore(range) : shifted(range, -1));
  const before = valueOf(figure, fact, { ...scope, range: earlier });
  if (before === null) return detail("note.change", `No data in ${rangeText(earlier)}`);
  const change = figure.style === "percent" ? `${signedPoints(100 * (value - before))} pt`
    : before > 0 ? signedPercent(value / before - 1) : `from ${format(before)}`;
  const arrow = { "+": "▲ ", "-": "▼ " }[change[0]] ?? "";
  // A sum over fewer days, or over other taxi types, is not comparable.
  const { calendar, choice } = question.section;
  const counts = (choice ? question.parts : [undefined]).map((part) => [part, ...[range, earlier].map((each) => question.loadedDays(each, part).length)]);
  const uneven = counts.filter(([, now, then]) => calendar && now !== then && (now < lengthOf(range) || then < lengthOf(earlier)));
  const isAlike = uneven.length === counts.length && new Set(uneven.map((each) => each.slice(1).join())).size === 1;
  const told = uneven.slice(0, isAlike ? 1 : undefined).map(([part, now, then]) => `${isAlike ? "" : `${part}: `}${counted(now, "day")} against ${then}`);
  return [
    make("dd.note.change", { title: `Then ${format(before)}` }, make("b", {}, arrow + change), ` on ${rangeText(earlier)}`),
    detail("caveat", told.length > 0 && `Uneven: ${told.join("; ")}.`),
  ];
}

/** The ranges within the question's that have no data. */
function missingRanges(question, part) {
  const loaded = stretches(question.loadedDays(question.range, part));
  const starts = [question.range[0], ...loaded.map(([, last]) => last + 1)];
  return starts.map((start, index) => [start, (loaded[index]?.[0] ?? question.range[1] + 1) - 1]).filter(lengthOf);
}

function namedRanges(ranges) {
  const texts = ranges.map(rangeText);
  if (texts.length <= MOST_STRETCHES) return texts.join(", ");
  const rest = texts.slice(MOST_STRETCHES);
  return [texts.slice(0, MOST_STRETCHES).join(", "), make("details", {}, make("summary", {}, `and ${rest.length} more`), rest.join(", "))];
}

function daysTile(question) {
  const count = question.loadedDays(question.range).length;
  const missing = missingRanges(question, question.choice);
  const lacking = question.parts.filter((part) => question.loadedDays(question.range, part).length < count);
  const kinds = new Set(question.troubles.filter(({ range }) => lengthOf(overlap(range, question.range))).map(({ kind }) => kind));
  return tile(
    "Days with data",
    `${whole(count)} of ${whole(lengthOf(question.range))}`,
    missing.length > 0 && detail("caveat", "Missing: ", namedRanges(missing)),
    lacking.map((part) => {
      const own = question.loadedDays(question.range, part);
      const others = question.loadedDays(question.range).filter((day) => !question.section.loaded.get(part).has(day));
      return detail("caveat", own.length ? [`No ${part}: `, namedRanges(stretches(others))] : `No ${part} at all`);
    }),
    kinds.size > 0 && detail("caveat", `Some are ${[...kinds].join(" or ")}: see the top of the page.`),
    !missing.length && !lacking.length && !kinds.size && detail("note", "No gaps"),
  );
}
