// The frame around a chart: its title, its caveats, and the same numbers as a table and as CSV.

const cardMemories = new Map();

function memoryOf(key) {
  return cardMemories.get(key) ?? cardMemories.set(key, {}).get(key);
}

/** `draw` makes the chart; without it there is only the table. `key` names the card whatever its title is now. */
function card(key, { title, note, caveats = [], table, draw, tools, isWide }) {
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
    const save = () => download({ ...table, rows: sortedRows(table, memory) }, `${key.split(" ")[0]} ${title}`);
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
