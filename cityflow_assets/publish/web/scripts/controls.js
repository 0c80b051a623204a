// The one date control, the links to the sections, and the theme.

/** Groups of [text, range]. "Last" counts back from the latest day with data, since the page may be read much later. */
function presetsOf(sections) {
  const last = highest(sections.map(({ dataSpan }) => dataSpan[1]));
  const days = sections.flatMap((section) =>
    section.calendar ? [...section.loaded.get(undefined)] : section.dataSpan.filter(Number.isFinite),
  );
  const starts = (start) => [...new Set(days.map((day) => start(day)))].sort((one, other) => other - one);
  const recent = [7, 30, 90].map((count) => [`Last ${count} days`, [last - count + 1, last]]);
  return [
    ["Months", starts(monthStart).map((day) => [monthText(day), GRAINS.month(day)])],
    ["Years", starts(yearStart).map((day) => [isoOf(day).slice(0, 4), [day, monthStart(day, 12) - 1]])],
    [
      `Up to ${dayText(last)}`,
      [...recent, ["Last 12 months", [monthStart(last, -11), last]], ["Year to date", [yearStart(last), last]]],
    ],
  ].reverse();
}

function choiceControl(text, name, options) {
  const onchange = ({ target }) => view.set({ [name]: target.value || null });
  const select = make(
    "select",
    { name, onchange },
    Object.entries(options).map(([value, label]) => make("option", { value }, label)),
  );
  view.listeners.push(() => (select.value = Object.hasOwn(options, view.get(name)) ? view.get(name) : ""));
  return make("label", {}, text, select);
}

/** `end` is 0 for the first day and 1 for the last. */
function dayInput(label, end, shown) {
  const input = make("input", {
    type: "date",
    "aria-label": label,
    min: report.period[0] ?? "1900-01-01",
    max: report.period[1] ?? "2199-12-31",
  });
  // A date that is half typed is often beyond the other end, so that end is moved only when the typing is over.
  const apply = (isOver) => {
    const [day, other] = [dayOf(input.value), shown()[1 - end]];
    const isBeyond = day !== null && (end ? day < other : day > other);
    input.ariaInvalid = !isOver && (isBeyond || !input.validity.valid);
    if (input.ariaInvalid === "true") return;
    if (!input.validity.valid) input.value = isoOf(shown()[end]);
    else if (day !== shown()[end]) view.setRange((isBeyond ? [day, day] : view.asked).with(end, day));
  };
  return Object.assign(input, {
    onchange: () => apply(false),
    onblur: () => apply(true),
    onkeydown: ({ key }) => void (key === "Enter" && apply(true)),
  });
}

function dateControls(sections) {
  const span = [lowest(sections.map((each) => each.span[0])), highest(sections.map((each) => each.span[1]))];
  if (!sections.some(({ dataSpan }) => Number.isFinite(dataSpan[0]))) return [];
  const shown = () => view.asked.map((day, end) => day ?? span[end]);
  const option = ([text, range]) => make("option", { value: range.join() }, text);
  const presets = make(
    "select",
    {
      "aria-label": "Period",
      onchange: () => view.setRange(presets.value ? presets.value.split(",").map(Number) : [null, null]),
    },
    option(["All days", []]),
    make("option", { value: "own", hidden: "" }, "Chosen days"),
    presetsOf(sections).map(([label, own]) => make("optgroup", { label }, own.map(option))),
  );
  const steps = [
    ["Previous period", "‹", -1],
    ["Next period", "›", 1],
  ].map(([label, sign, direction]) =>
    make(
      "button.button",
      {
        type: "button",
        "aria-label": label,
        onclick: ({ target }) => target.ariaDisabled === "true" || view.setRange(shifted(shown(), direction)),
      },
      sign,
    ),
  );
  const inputs = ["From", "To"].map((label, end) => dayInput(label, end, shown));
  view.listeners.push(() => {
    const [range, isAll] = [shown(), view.get("from") === null && view.get("to") === null];
    const wanted = isAll ? "" : range.join();
    if (presets.value !== wanted)
      presets.selectedIndex = Math.abs([...presets.options].findLastIndex(({ value }) => value === wanted));
    inputs.forEach(
      (input, end) =>
        (input === document.activeElement && input.value === isoOf(range[end])) || (input.value = isoOf(range[end])),
    );
    steps[0].ariaDisabled = range[0] <= span[0];
    steps[1].ariaDisabled = range[1] >= span[1];
  });
  return [
    make("div", {}, steps[0], presets, steps[1]),
    make("div", {}, inputs[0], "–", inputs[1]),
    choiceControl("Compare with", "against", { "": "the period before", year: "a year before" }),
    choiceControl("Charts by", "by", { "": "what suits", day: "day", week: "week", month: "month" }),
  ];
}

function sectionLinks() {
  return [...document.querySelectorAll("section")].map((section) => {
    const onclick = () => {
      section.scrollIntoView();
      section.querySelector("h2").focus({ preventScroll: true });
    };
    return make("button.quiet", { onclick }, section.querySelector("h2").textContent);
  });
}

/** The system's theme holds until the reader chooses one. */
function themeButton() {
  const isDark = () =>
    view.get("theme") ? view.get("theme") === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  const button = make("button.quiet", { onclick: () => view.set({ theme: isDark() ? "light" : "dark" }) }, "◐ Theme");
  view.listeners.push(() => (document.documentElement.dataset.theme = view.get("theme") ?? ""));
  return button;
}
