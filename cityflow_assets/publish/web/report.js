"use strict";

const ALL = "all";
// Okabe and Ito's colours, and one hue from light to dark: both survive colour blindness.
const BLUE = "#0072b2";
const PART_COLOURS = { yellow: "#e69f00", green: "#009e73", fhvhv: BLUE, fhv: "#cc79a7" };
const RAMP = ["#e3eef9", "#b5d3ec", "#77b0d8", "#3b88c0", "#135fa3", "#08306b"];
const FONT = "12px system-ui, sans-serif";
const MUTED = "#566573";
const WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const DAY_MILLISECONDS = 86400000;

const exact = new Intl.NumberFormat("en-US", { maximumFractionDigits: 2 }).format;
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;
const cents = new Intl.NumberFormat("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 2 }).format;
const percent = new Intl.NumberFormat("en-US", { style: "percent", minimumFractionDigits: 1 }).format;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const allWhole = (rows) => rows.every((row) => Number.isInteger(row.at(-1)));
const widest = (texts) => Math.max(0, ...texts.map((text) => echarts.format.getTextRect(`${text}`, FONT).width));
const shortened = (text) => (text.length > 56 ? `${text.slice(0, 55)}…` : text);

/** Tooltips are HTML, and labels are users' text. */
function tip(title, ...lines) {
  const escape = echarts.format.encodeHTML;
  return [`<b>${escape(title)}</b>`, ...lines.map(escape)].join("<br>");
}

function valueAxis(unit, rows, more) {
  const minInterval = allWhole(rows) ? 1 : 0;
  const axisLabel = { formatter: compact, hideOverlap: true };
  return { type: "value", name: unit, axisLabel, minInterval, splitNumber: 4, ...more };
}

function everyDay([first, last]) {
  const days = [];
  for (let time = Date.parse(first); time <= Date.parse(last); time += DAY_MILLISECONDS) {
    days.push(new Date(time).toISOString().slice(0, 10));
  }
  return days;
}

/** For each kind of chart, ECharts' options. `rows` are those of the filter's choice, less that first column. */
const KINDS = {
  // [day, value]. All parts are shown as a stack.
  days({ unit, rows: allRows }, rows, { choice, span }) {
    const days = everyDay(span);
    const parts = [...new Set(allRows.map(([part]) => part))].filter((part) => [ALL, part].includes(choice));
    const named = parts.some((part) => part in PART_COLOURS);
    const long = days.length > 100;
    const number = allWhole(allRows) ? exact : cents;
    const series = parts.map((part) => {
      const values = new Map(allRows.filter((row) => row[0] === part).map((row) => row.slice(1)));
      return {
        type: "bar", name: named ? part : unit, stack: "day", color: PART_COLOURS[part] ?? BLUE,
        barCategoryGap: long ? 0 : "20%", barMaxWidth: 40, data: days.map((day) => values.get(day) ?? null),
      };
    });
    return {
      series,
      grid: { left: 4, right: 34, top: 36, bottom: long ? 72 : 24 },
      legend: { show: named, top: 0, right: 0, selectedMode: false, itemWidth: 14 },
      xAxis: { type: "category", data: days, name: "Day", nameLocation: "middle", nameGap: 26 },
      yAxis: valueAxis(unit, allRows, { nameTextStyle: { align: "left" } }),
      dataZoom: long ? [{ type: "slider", height: 16, bottom: 6, brushSelect: false, showDetail: false, showDataShadow: false }] : [],
      tooltip: {
        trigger: "axis",
        formatter(points) {
          const found = points.filter((each) => each.value != null);
          const lines = found.map((each) => `${each.seriesName}: ${number(each.value)}`);
          if (found.length > 1) lines.push(`${ALL}: ${number(sum(found.map((each) => each.value)))}`);
          return tip(points[0].name, ...(lines.length ? lines : ["No data"]));
        },
      },
    };
  },

  // [label, value], largest first.
  bars({ unit }, rows, { width }, number = allWhole(rows) ? exact : cents) {
    // Labels get only the room that they need, and wrap past half of the chart.
    const longest = widest(rows.map((row) => row[0]));
    const wrapping = longest > width / 2 ? { width: width / 2, overflow: "break", lineHeight: 12 } : {};
    const label = { show: true, position: "right", color: MUTED, formatter: ({ value }) => number(value) };
    return {
      series: rows.length ? [{ type: "bar", color: BLUE, barMaxWidth: 26, label, data: rows.map((row) => row[1]) }] : [],
      grid: { left: 4, right: 8 + widest(rows.map((row) => number(row[1]))), top: 8, bottom: 24 },
      xAxis: valueAxis(unit, rows, { nameLocation: "middle", nameGap: 26 }),
      yAxis: {
        type: "category", inverse: true, data: rows.map((row) => row[0] ?? "(none)"),
        axisLabel: { interval: 0, formatter: shortened, ...wrapping },
      },
      tooltip: { trigger: "axis", axisPointer: { type: "shadow" }, formatter: ([bar]) => tip(bar.name, `${unit}: ${number(bar.value)}`) },
    };
  },

  // Bars that add up to a whole.
  shares(spec, rows, view) {
    const whole = sum(rows.map((row) => row[1]));
    return KINDS.bars(spec, rows, view, (value) => `${exact(value)} (${percent(value / whole)})`);
  },

  // [hour, weekday from 0, value]
  hours({ unit }, rows) {
    const most = Math.max(1, ...rows.map((row) => row[2]));
    return {
      series: [{ type: "heatmap", data: rows, itemStyle: { borderColor: "#fff", borderWidth: 1 } }],
      grid: { left: 4, right: 4, top: 34, bottom: 24 },
      xAxis: { type: "category", data: [...Array(24).keys()], name: "Hour of pickup", nameLocation: "middle", nameGap: 26 },
      yAxis: { type: "category", data: WEEKDAYS, inverse: true },
      visualMap: {
        min: 0, max: most, text: [compact(most), `${unit}   0`], inRange: { color: RAMP },
        orient: "horizontal", top: -8, right: 0, itemWidth: 12, itemHeight: 110, formatter: compact,
      },
      tooltip: { formatter: ({ value: [hour, day, trips] }) => tip(`${WEEKDAYS[day]} ${hour}:00`, `${unit}: ${exact(trips)}`) },
    };
  },

  // [zone id, value, zone name]
  map({ unit, shapes }, rows) {
    const features = Object.entries(shapes).map(([name, rings]) => ({
      type: "Feature", properties: { name }, geometry: { type: "MultiPolygon", coordinates: rings.map((ring) => [ring]) },
    }));
    if (!echarts.getMap("zones")) echarts.registerMap("zones", { type: "FeatureCollection", features });
    const data = rows.filter(([id]) => id in shapes).map(([name, value, zone]) => ({ name, value, zone }));
    // A few zones have most of the trips, so classes of equal width would leave the rest one colour.
    const most = Math.max(1, ...data.map((each) => each.value));
    const steps = RAMP.map((_, index) => (index ? most ** ((index + 1) / (RAMP.length + 1)) : 1));
    const starts = [...new Set(steps.map((step) => Math.round(step.toPrecision(1))))];
    const pieces = starts.map((start, index) => ({
      gte: start, lt: starts[index + 1] ?? Infinity, color: RAMP[index], label: `${compact(start)}+`,
    }));
    const total = sum(rows.map((row) => row[1]));
    const elsewhere = total - sum(data.map((each) => each.value));
    const text = `Zone unknown or off the map: ${exact(elsewhere)} (${percent(elsewhere / total)})`;
    return {
      title: { show: elsewhere > 0, text, right: 0, bottom: 0, padding: 2, textStyle: { color: MUTED, fontSize: 12, fontWeight: 400 } },
      series: [{
        type: "map", map: "zones", data, aspectScale: 1, top: 4, bottom: 20, left: 4, right: 4, preserveAspect: true,
        itemStyle: { areaColor: "#d9d9d9", borderColor: "#fff", borderWidth: 0.5 }, selectedMode: false,
        emphasis: { label: { show: false }, itemStyle: { areaColor: PART_COLOURS.yellow } },
      }],
      visualMap: { type: "piecewise", pieces, text: [unit], showLabel: true, left: 0, top: 0, itemGap: 4, selectedMode: false },
      tooltip: { formatter: ({ name, data }) => tip(data?.zone ?? `Zone ${name}`, `${unit}: ${exact(data?.value || 0)}`) },
    };
  },
};

for (const section of document.querySelectorAll("section")) {
  const span = JSON.parse(section.dataset.days);
  const chosen = () => section.querySelector(":checked")?.value ?? ALL;
  section.addEventListener("change", () => {
    for (const figures of section.querySelectorAll("dl")) figures.hidden = figures.dataset.choice !== chosen();
  });

  for (const element of section.querySelectorAll(".chart")) {
    const spec = JSON.parse(element.nextElementSibling.textContent);
    element.style.setProperty("--rows", spec.rows.filter(([choice]) => choice === ALL).length);
    const chart = echarts.init(element, null, { locale: "EN" });
    const draw = () => {
      const choice = chosen();
      const rows = spec.rows.filter((row) => row[0] === choice).map((row) => row.slice(1));
      const options = KINDS[spec.kind](spec, rows, { choice, span, width: element.clientWidth });
      const nothing = { text: "Nothing to show", left: "center", top: "middle", textStyle: { color: MUTED, fontSize: 14 } };
      const shown = options.series.length ? { ...options, tooltip: { confine: true, ...options.tooltip } } : { title: nothing };
      chart.resize();
      chart.setOption({ animation: false, textStyle: { fontFamily: "system-ui, sans-serif" }, ...shown }, true);
    };
    section.addEventListener("change", draw);
    // An observer also fires once at the start.
    new ResizeObserver(draw).observe(element);
  }
}
