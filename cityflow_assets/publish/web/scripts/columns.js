// A chart of stacked columns. A slot is { tick, lines, values, isPartial, isGap, flags }, with a value for each series.

const CHARACTERS_ACROSS = 70;

/** Round numbers from zero or below to the highest value or above. */
function scaleOf(least, most, areWhole) {
  const rough = (most - least || 1) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(areWhole ? 1 : 0, power * [1, 2, 5, 10].find((each) => each * power >= rough));
  const [first, last] = [Math.floor(least / step), Math.ceil(most / step)];
  return daysOf([first, Math.max(last, first + 1)]).map((index) => index * step);
}

function columnsOf(title, slots, colours, choose) {
  const ends = (sign) => slots.map(({ values }) => sum(values.filter((value) => value * sign > 0)));
  const areWhole = slots.every(({ values }) => values.every((value) => Number.isInteger(value ?? 0)));
  const levels = scaleOf(lowest(ends(-1)), highest(ends(1)), areWhole);
  const height = (value) => (100 * (value - levels[0])) / (levels.at(-1) - levels[0]);
  const across = (index) => `${(100 * index) / slots.length}%`;
  const width = slots.length > 200 ? 1 : Math.min(0.8, slots.length / 9);
  const box = (index, low, high) =>
    `M${index + (1 - width) / 2} ${100 - height(low)}h${width}V${100 - height(high)}h${-width}z`;

  // One path for all of a series' columns, since there may be thousands.
  const outlines = colours.map(() => ["", ""]);
  slots.forEach(({ values, isPartial }, index) => {
    const reached = [0, 0];
    values.forEach((value, series) => {
      const side = Number(value < 0);
      if (value) outlines[series][Number(Boolean(isPartial))] += box(index, reached[side], (reached[side] += value));
    });
  });
  const flagged = ["stale", "held", "failed"].flatMap((kind) =>
    stretches([...slots.keys()].filter((index) => slots[index].flags?.includes(kind))).map((range) => [kind, range]),
  );
  const cursor = make("rect.cursor", { width: 0, height: 100 });
  const plot = make(
    choose ? "div.plot.clickable" : "div.plot",
    {},
    make(
      "svg",
      { viewBox: `0 0 ${slots.length} 100`, preserveAspectRatio: "none", "aria-hidden": true },
      make("path.rule", { d: levels.map((level) => `M0 ${100 - height(level)}H${slots.length}`).join("") }),
      flagged.map(([kind, range]) =>
        make(`path.flag.${kind}`, { d: `M${range[0]} 0h${lengthOf(range)}V100H${range[0]}z` }),
      ),
      outlines.map((own, series) =>
        own.map(
          (d, isPartial) => d && make(isPartial ? "path.partial" : "path", { d, style: `--tone: ${colours[series]}` }),
        ),
      ),
      cursor,
    ),
    flagged.map(([kind, range]) =>
      make(`span.cap.${kind}`, { style: `left: ${across(range[0])}; width: ${across(lengthOf(range))}` }),
    ),
    slots.map(({ isGap }, index) => isGap && make("span.gap", { style: `left: ${across(index + 0.5)}` }, "⋯")),
  );
  explorable(plot, {
    title,
    choose,
    count: slots.length,
    at(event) {
      const { x, width: all } = plot.getBoundingClientRect();
      return Math.max(0, Math.min(slots.length - 1, Math.floor(((event.clientX - x) / all) * slots.length)));
    },
    show(index) {
      cursor.setAttribute("x", index);
      cursor.setAttribute("width", Number(index >= 0));
      return index >= 0 ? cursor : null;
    },
    tell: (index) => slots[index].lines(),
  });
  const scale = levels.map((level) => make("span", { style: `bottom: ${height(level)}%` }, compact(level)));
  return make("div.columns", {}, make("div.scale", {}, scale), plot, make("div.ticks", {}, ticksOf(slots)));
}

/** Labels that are far enough apart. A narrow chart drops every other one, and the last stays inside the card. */
function ticksOf(slots) {
  const longest = Math.min(16, highest(slots.map(({ tick }) => tick.length)));
  const apart = (slots.length * (longest + 2)) / CHARACTERS_ACROSS;
  const shown = [];
  slots.forEach(({ tick }, index) => tick && index - (shown.at(-1) ?? -Infinity) >= apart && shown.push(index));
  return shown.map((index, nth) => {
    const share = (index + 0.5) / slots.length;
    const shift = longest > 6 && share > 0.96 ? 70 : 50;
    const style = `left: ${100 * share}%; transform: translateX(-${shift}%)`;
    return make(nth % 2 && shown.length > 3 ? "span.minor" : "span", { style }, slots[index].tick);
  });
}
