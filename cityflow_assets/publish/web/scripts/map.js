// The zones, shaded by a measure.

const MAP_CLASSES = 6;
const FEET_PER_UNIT = 100;

/** Each zone's path, and the box around all. North is up, whereas a drawing's y grows downwards. */
function outlinesOf(shapes) {
  const rings = (zone) => shapes[zone].map((ring) => ring.map(([x, y]) => [x / FEET_PER_UNIT, -y / FEET_PER_UNIT]));
  const points = Object.keys(shapes).flatMap(rings).flat();
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  return {
    box: [lowest(xs), lowest(ys), highest(xs) - lowest(xs), highest(ys) - lowest(ys)].join(" "),
    paths: new Map(
      Object.keys(shapes).map((zone) => [
        zone,
        rings(zone)
          .map((ring) => `M${ring.join(" ")}z`)
          .join(""),
      ]),
    ),
  };
}

/** Where each class begins. A few zones have most of the trips, so classes of equal width would leave the rest alike. */
function classStarts(most) {
  const steps = Array.from({ length: MAP_CLASSES }, (_, index) =>
    index ? most ** ((index + 1) / (MAP_CLASSES + 1)) : 1,
  );
  return [...new Set(steps.map((step) => Math.round(step.toPrecision(1))))];
}

function mapChart(chart, question) {
  const ranked = rankedBy(chart, question);
  const { box, paths } = (question.section.outlines ??= outlinesOf(question.section.shapes));
  const amounts = new Map(ranked.bars.map(({ value, amount }) => [value, amount]));
  const placed = [...paths.keys()].map((zone) => amounts.get(zone) ?? 0);
  const total = sum([...amounts.values()]);
  const elsewhere = total - sum(placed);
  const draw = () => {
    const starts = classStarts(Math.max(1, highest(placed)));
    const colour = (index) => shade(((index + 0.4) / (MAP_CLASSES - 0.6)) ** 1.2);
    // The keys go from the busiest zone down.
    const zones = [...paths.keys()].sort((one, other) => (amounts.get(other) ?? 0) - (amounts.get(one) ?? 0));
    const elements = zones.map((zone) => {
      const index = starts.findLastIndex((start) => amounts.get(zone) >= start);
      const style = index < 0 ? null : `--tone: ${colour(index)}`;
      return make(zone === ranked.chosen ? "path.chosen" : "path", { d: paths.get(zone), style, "data-zone": zone });
    });
    const chosenLast = elements.toSorted((one, other) => one.matches(".chosen") - other.matches(".chosen"));
    const map = make("div.map", {}, make("svg", { viewBox: box, "aria-hidden": true }, chosenLast));
    const tell = (index) => [
      question.nameOf(chart.by, zones[index]),
      `${chart.unit}: ${ranked.format(amounts.get(zones[index]) ?? 0)}`,
    ];
    return [
      explorable(map, {
        title: chart.title,
        ...itemsOf(elements),
        tell,
        choose: (index) => ranked.choose(zones[index]),
      }),
      legend(
        starts.map((start, index) => [`${compact(start)}+`, colour(index)]),
        elsewhere > 0 && `Zone unknown or off the map: ${whole(elsewhere)} (${STYLES.percent(elsewhere / total)})`,
      ),
    ];
  };
  return { caveats: ranked.caveats, table: ranked.table, draw };
}
