// The frame around a chart: its title, its caveats, and the same numbers as a table and as CSV.

const cardMemories = new Map();

function memoryOf(key) {
  return cardMemories.get(key) ?? cardMemories.set(key, {}).get(key);
}

/** A file leaves the page behind, so its name and its last column say what it holds. */
function saveCard(name, { columns, rows }, remarks, { range, filters, doubts }) {
  const days = range?.map(isoOf).join(" to ");
  const about = [
    `${name}, ${days ?? "all days"}.`,
    report.banner && `Synthetic data. ${report.banner}`,
    filters.map((each) => `${each}.`),
    remarks,
    doubts,
    `From the CityFlow report of ${report.madeAt}.`,
  ];
  const text = present(about).join(" ");
  download(
    { columns: [...columns, textColumn("About")], rows: rows.map((row, index) => [...row, index ? null : text]) },
    present([name, days, filters, report.banner && "synthetic"]).join(" "),
  );
}

/**
 * `draw` makes the chart; without it there is only the table. `holds` gives what `holdingsOf` does.
 * `key` starts with the section's name, and names the card whatever its title is now.
 */
function card(key, { title, note, caveats = [], table, holds, draw, tools, isWide }) {
  const memory = memoryOf(key);
  const element = make("figure", { "aria-label": title });
  element.classList.toggle("wide", Boolean(isWide));
  const show = () => {
    const hasRows = table.rows.length > 0;
    const isTable = !draw || Boolean(memory.isTable);
    const flip = () => {
      memory.isTable = !isTable;
      show();
    };
    const name = `${capitalized(key.split(" ")[0])}: ${title}`;
    const save = () => saveCard(name, { ...table, rows: sortedRows(table, memory) }, [note, caveats], holds());
    const buttons = hasRows && [
      tools,
      draw && make("button.quiet", { "aria-pressed": isTable, "data-key": `${key} table`, onclick: flip }, "Table"),
      make("button.quiet", { "aria-label": `CSV of ${title}`, "data-key": `${key} csv`, onclick: save }, "CSV"),
    ];
    element.classList.toggle("long", isTable && table.rows.length > 20);
    fill(
      element,
      make(
        "figcaption",
        {},
        make("h3", {}, title),
        make("div.tools", {}, buttons),
        note && make("p.note", {}, note),
        caveats.length > 0 && make("p.caveat", {}, caveats.join(" ")),
      ),
      hasRows ? (isTable ? tableOf(table, key, memory) : draw()) : make("p.empty", {}, "Nothing to show."),
    );
  };
  show();
  return element;
}

/** Cards go two abreast. One that has no neighbour takes the whole width. */
function paired(cards) {
  let waiting = null;
  for (const each of [...cards, null]) {
    if (each && !each.matches(".wide")) waiting = waiting ? null : each;
    else {
      waiting?.classList.add("alone");
      waiting = null;
    }
  }
  return cards;
}

/** `entries` are [text, colour]. */
function legend(entries, ...more) {
  const key = ([text, colour]) => make("span", {}, make("i", { style: `--tone: ${colour}` }), text);
  return make(
    "p.legend",
    {},
    entries.map(key),
    more.map((text) => text && make("span", {}, text)),
  );
}
