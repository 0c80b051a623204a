// A table is { columns: [{ title, kind, format }], rows }. It can be sorted, and saved as CSV.

const ROWS_AT_FIRST = 50;
const LONGEST_NAME = 150;
const isNumeric = (kind) => kind === "number" || kind === "code";

/** A phone shows no scroll bar, so a table that is too wide says that it scrolls. */
const widthWatcher = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (!target.isConnected) widthWatcher.unobserve(target);
    else target.parentElement.classList.toggle("scrolls", target.scrollWidth > target.clientWidth + 1);
  }
});

/** `memory` keeps the order and the number of rows shown from one drawing to the next. */
function tableOf({ columns, rows }, title, memory) {
  const element = make("div");
  const draw = () => {
    const { sortedBy, isDescending, most = ROWS_AT_FIRST } = memory;
    const shown = sortedRows({ columns, rows }, memory).slice(0, most);
    const headings = columns.map(({ title: name, kind }, index) => {
      const order = name === sortedBy ? (isDescending ? "descending" : "ascending") : null;
      const onclick = () => {
        Object.assign(memory, { sortedBy: name, isDescending: order ? !isDescending : kind === "number" });
        draw();
      };
      const button = make("button", { "data-key": `${title} ${index}`, onclick }, name.replaceAll("_", " "));
      return make(`th.${kind}`, { scope: "col", "aria-sort": order }, button);
    });
    const cell = (value, index) =>
      make(
        `td.${columns[index].kind}`,
        {},
        value !== null && make("span", {}, (columns[index].format ?? String)(value)),
      );
    const table = make(
      columns.length > 11 ? "table.crowded" : "table",
      {},
      make("thead", {}, make("tr", {}, headings)),
      make(
        "tbody",
        {},
        shown.map((row) => make("tr", {}, row.map(cell))),
      ),
    );
    const showMore = () => {
      memory.most = most * 10;
      draw();
    };
    const more = make("button.quiet.screen", { "data-key": `${title} more`, onclick: showMore }, "Show more");
    const { scrollLeft, scrollTop } = element.firstChild ?? {};
    fill(
      element,
      make("div.rows", { tabindex: 0, role: "group", "aria-label": title }, table),
      rows.length > most && make("p.note", {}, `${whole(most)} of ${counted(rows.length, "row")}. `, more),
    );
    element.firstChild.scrollTo(scrollLeft, scrollTop);
    widthWatcher.observe(element.firstChild);
  };
  draw();
  return element;
}

/** Empty cells come last either way. */
function sortedRows({ columns, rows }, { sortedBy, isDescending }) {
  const index = columns.findIndex(({ title }) => title === sortedBy);
  if (index < 0) return rows;
  const compare = isNumeric(columns[index].kind) ? (one, other) => one - other : compareText;
  return rows.toSorted(({ [index]: one }, { [index]: other }) =>
    one === null || other === null ? (one === null) - (other === null) : compare(one, other) * (isDescending ? -1 : 1),
  );
}

/** As in the published CSV files, text that a spreadsheet would run as a formula gets an apostrophe in front. */
function csvOf({ columns, rows }) {
  const cell = (value, kind) => {
    const text = `${value ?? ""}`;
    const isFormula = !isNumeric(kind) && /^(?:\s*[=+\-@]|[\t\r])/.test(text) && !/^-\d+(\.\d+)?$/.test(text);
    const safe = isFormula ? `'${text}` : text;
    return /[",;\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
  };
  const lines = [
    columns.map(({ title }) => cell(title)),
    ...rows.map((row) => row.map((value, index) => cell(value, columns[index].kind))),
  ];
  return lines.map((cells) => `${cells.join(",")}\r\n`).join("");
}

function download(table, name) {
  // Without the mark, Excel does not take the file for UTF-8.
  const href = URL.createObjectURL(new Blob(["\ufeff", csvOf(table)], { type: "text/csv" }));
  make("a", { href, download: `${name.toLowerCase().replace(/[^\p{L}\p{N}-]+/gu, "_").slice(0, LONGEST_NAME)}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

const textColumn = (title) => ({ title, kind: "text" });
const dateColumn = (title) => ({ title, kind: "date" });
const numberColumn = (title, format) => ({ title, kind: "number", format });
