// The headline figures, each with its change, and the days that they cover.

const MOST_STRETCHES = 8;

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
    value !== null && changeOf(figure, question, source),
    detail("note", figure.note),
    detail("caveat", [...caveats, ...question.leftOut(source, figure.measure)].join(" ")),
  );
}

/** All days have nothing before them, so then the latest whole month, or else the last seven days, are compared. */
function comparedRange(question) {
  if (!question.isOpen) return question.range;
  const last = question.loadedDays(question.range).at(-1) ?? question.range[1];
  return last === monthEnd(last) ? GRAINS.month(last) : [last - 6, last];
}

function changeOf(figure, question, { fact, scope, format }) {
  if (!fact.isDated || !question.range) return null;
  const range = fact.covered(comparedRange(question));
  const earlier = fact.covered(view.get("against") === "year" ? yearBefore(range) : shifted(range, -1));
  const start = dayOf(report.period[0]);
  if (start !== null && earlier[0] < GRAINS[fact.grain](start)[0])
    return detail("note.change", `${rangeText(earlier)} is not ${earlier[1] < start ? "" : "all "}in this copy`);
  const [value, before] = [range, earlier].map((each) => valueOf(figure, fact, { ...scope, range: each }));
  if (value === null || before === null)
    return detail("note.change", `No data in ${rangeText(value === null ? range : earlier)} to compare with`);
  const change =
    figure.style === "percent"
      ? `${signedPoints(100 * (value - before))} pt`
      : before > 0
        ? signedPercent(value / before - 1)
        : `from ${format(before)}`;
  const arrow = { "+": "▲ ", "-": "▼ " }[change[0]] ?? "";
  // A sum over fewer days, or over other taxi types, is not comparable.
  const { choice } = question.section;
  const isNarrowed = question.narrowing.every(([label]) => fact.labels.has(label)) && question.narrowedFact(earlier);
  const countedDays = (...own) => (isNarrowed ? question.ownDays(...own) : question.loadedDays(...own));
  const counts = (choice ? question.parts : [undefined]).map((part) => [
    part,
    ...[range, earlier].map((each) => countedDays(each, part).length),
  ]);
  const uneven = counts.filter(
    ([, now, then]) => question.hasCalendar && now !== then && (now < lengthOf(range) || then < lengthOf(earlier)),
  );
  const isAlike = uneven.length === counts.length && new Set(uneven.map((each) => each.slice(1).join())).size === 1;
  const told = uneven
    .slice(0, isAlike ? 1 : undefined)
    .map(([part, now, then]) => `${isAlike ? "" : `${part}: `}${counted(now, "day")} against ${then}`);
  return [
    make(
      "dd.note.change",
      { title: `Then ${format(before)}` },
      question.isOpen && [make("span", {}, `${rangeText(range)}:`), " "],
      make("b", {}, arrow + change),
      " ",
      make("span", {}, `vs ${rangeText(earlier)}`),
    ),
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
  return [
    texts.slice(0, MOST_STRETCHES).join(", "),
    make("details", {}, make("summary", {}, `and ${rest.length} more`), rest.join(", ")),
  ];
}

function troubleTexts({ troubles, range }) {
  const kinds = new Set(troubles.filter((each) => lengthOf(overlap(each.range, range))).map(({ kind }) => kind));
  return [...kinds].map((kind) => `${TROUBLES[kind]}.`);
}

function daysTile(question) {
  const { range, narrowing, section } = question;
  const [count, loaded, all] = [question.ownDays(range).length, question.loadedDays(range).length, lengthOf(range)];
  const chosen = narrowing.map(([label]) => section.filters[label].toLowerCase()).join(" and ");
  const doubts = [
    chosen && !question.narrowedFact(range) && `These are the pipeline's days, not this ${chosen}'s.`,
    loaded < all && `${whole(all - loaded)} missing.`,
    count < loaded && `${whole(loaded - count)} without rows for this ${chosen}.`,
    lackingParts(question).length > 0 && "Some lack a type.",
    troubleTexts(question),
  ];
  return tile(
    "Days with data",
    `${whole(count)} of ${whole(all)}`,
    detail("caveat", present(doubts).join(" ")) || detail("note", "No gaps"),
  );
}

/** Each value of the section's choice that lacks days which another has, with those ranges. */
function lackingParts(question) {
  const days = question.loadedDays(question.range);
  const lacking = question.parts.map((part) => [
    part,
    stretches(days.filter((day) => !question.section.loaded.get(part).has(day))),
  ]);
  return lacking.filter(([, ranges]) => ranges.length);
}

/** The days that have no data, as [what they lack, ranges]. */
function gapsOf(question) {
  const own = new Set(question.ownDays(question.range));
  const chosen = question.narrowing.map(([label, value]) => question.nameOf(label, value)).join(", ");
  return [
    ["Missing", missingRanges(question, question.choice)],
    ...lackingParts(question).map(([part, ranges]) => [`No ${part}`, ranges]),
    [`No rows for ${chosen}`, stretches(question.loadedDays(question.range).filter((day) => !own.has(day)))],
  ].filter(([, ranges]) => ranges.length);
}

function gapsNote(question) {
  const lines = gapsOf(question).map(([title, ranges]) => make("li", {}, `${title}: `, namedRanges(ranges)));
  return lines.length > 0 && make("ul.gaps.caveat", {}, lines);
}

const gapsText = ([title, ranges]) => `${title}: ${ranges.map(rangeText).join(", ")}.`;

/** For a saved table: its days, those of the filters that it `follows`, and sentences on what those days lack. */
function holdingsOf(question, follows) {
  const own = question.keeping(follows);
  return {
    range: own.range,
    filters: [...own.filters].map((each) => own.filterText(each)),
    doubts: own.range ? [...(own.hasCalendar ? gapsOf(own).map(gapsText) : []), ...troubleTexts(own)] : [],
  };
}
