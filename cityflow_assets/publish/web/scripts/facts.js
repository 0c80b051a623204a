// Unpacks the sums that `publish/facts.py` has packed, and adds them up.

const OTHERS = "(all others)";
const MOST_SELECTIONS = 12;

async function inflate(block) {
  const text = atob(block);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}

/** Those of the rows whose value in the column lies between two others. */
function within(rows, column, least, most) {
  const found = new Uint32Array(rows.length);
  let count = 0;
  for (let at = 0; at < rows.length; at++)
    if (column[rows[at]] >= least && column[rows[at]] <= most) found[count++] = rows[at];
  return found.slice(0, count);
}

class Fact {
  static async unpack(packed) {
    const months = Object.keys(packed.blocks).sort();
    return new Fact(packed, months, await Promise.all(months.map((month) => inflate(packed.blocks[month]))));
  }

  /** Each column becomes one typed array. A label is kept as its number in a list, and a null measure as NaN. */
  constructor({ labels, measures, grain, dailyFrom, since, table }, months, blocks) {
    this.table = table;
    this.grain = grain;
    this.isDated = grain !== "none";
    this.dailyFrom = grain === "month" ? Infinity : (dayOf(dailyFrom) ?? -Infinity);
    this.since = dayOf(since) ?? -Infinity;
    const size = sum(blocks.map(([days]) => days.length));
    this.allRows = new Uint32Array(size);
    for (let row = 0; row < size; row++) this.allRows[row] = row;
    this.selections = new Map();
    const column = (index, Type, convert) => {
      const values = new Type(size);
      let row = 0;
      blocks.forEach((block, month) => {
        const own = block[index];
        for (let at = 0; at < own.length; at++) values[row++] = convert(own[at], month);
      });
      return values;
    };
    const starts = months.map((month) => dayOf(`${month}-01`) ?? NaN);
    this.days = column(0, Float64Array, (day, month) => starts[month] + day - 1);
    this.labels = new Map(
      labels.map((name, index) => {
        const known = new Map();
        let last, code;
        const codes = column(index + 1, Uint32Array, (value) => {
          if (value !== last) code = known.get((last = value)) ?? known.set(value, known.size).size - 1;
          return code;
        });
        return [name, { codes, texts: [...known.keys()].map((value) => (value === null ? "(none)" : `${value}`)) }];
      }),
    );
    this.measures = new Map(
      measures.map(([name, places], index) => {
        const values = column(labels.length + index + 1, Float64Array, (value) => value ?? NaN);
        return [name, { places, values }];
      }),
    );
  }

  /** Adds a label whose values follow from those of another. */
  addLabel(name, { of, values, otherwise }) {
    if (!this.labels.has(of)) return;
    const members = this.labels.get(of);
    const groups = members.texts.map((text) => (Object.hasOwn(values, text) ? values[text] : otherwise));
    const texts = [...new Set(groups)];
    const codes = groups.map((each) => texts.indexOf(each));
    this.labels.set(name, { texts, codes: members.codes.map((code) => codes[code]) });
  }

  /** The range that it can answer for: where it has only weeks or months, the whole of those that are asked for. */
  covered([first, last]) {
    if (this.grain === "week") return [GRAINS.week(first)[0], GRAINS.week(last)[1]];
    return [first < this.dailyFrom ? monthStart(first) : first, last < this.dailyFrom ? monthEnd(last) : last];
  }

  /**
   * A measure's sums as [label, label, ..., sum], for each group that has a value. `by` names labels, or "@day" or
   * "@weekday". Without a `range`, all rows count; with `having`, only those in which that measure is not null.
   */
  sums(measure, { range, filters = new Map(), by = [], having = measure }) {
    const { values, places } = this.measures.get(measure);
    const required = this.measures.get(having).values;
    const rows = this.rowsIn(
      this.isDated ? range : null,
      [...filters].filter(([name]) => this.labels.has(name)),
    );
    const groups = by.map((name) => this.grouping(name));
    // One number for each combination of labels.
    const keys = new Uint32Array(rows.length);
    for (const {
      codes,
      texts: { length },
    } of groups)
      for (let at = 0; at < rows.length; at++) keys[at] = keys[at] * length + codes[rows[at]];
    const totals = new Float64Array(groups.reduce((size, { texts }) => size * texts.length, 1)).fill(NaN);
    for (let at = 0; at < rows.length; at++) {
      const row = rows[at];
      if (!Number.isNaN(values[row] + required[row])) totals[keys[at]] = (totals[keys[at]] || 0) + values[row];
    }
    const found = [];
    totals.forEach((total, key) => {
      if (Number.isNaN(total)) return;
      const row = [total / 10 ** (places ?? 0)];
      for (const { texts } of groups.toReversed()) {
        row.unshift(texts[key % texts.length]);
        key = Math.floor(key / texts.length);
      }
      if (!row.includes(undefined)) found.push(row);
    });
    return found;
  }

  /** The numbers of the rows in a range and under filters. Most of a drawing's sums ask for the same ones. */
  rowsIn(range, filters) {
    const key = JSON.stringify([range ?? null, filters]);
    if (!this.selections.has(key)) {
      if (this.selections.size >= MOST_SELECTIONS) this.selections.clear();
      const [name, text] = filters.at(-1) ?? [];
      const { codes, texts } = this.labels.get(name) ?? {};
      const among = name ? this.rowsIn(range, filters.slice(0, -1)) : this.allRows;
      const rows = name
        ? within(among, codes, texts.indexOf(text), texts.indexOf(text))
        : range
          ? within(among, this.days, ...range)
          : among;
      this.selections.set(key, rows);
    }
    return this.selections.get(key);
  }

  total(measure, scope) {
    return this.sums(measure, scope)[0]?.[0] ?? null;
  }

  /** The days that it has rows for, under some filters. */
  daysWithRows(filters = []) {
    const days = new Set();
    for (const row of this.rowsIn(null, filters)) days.add(this.days[row]);
    return days;
  }

  /** The first and last day that it has; empty if it has none. */
  get span() {
    const days = this.grouping("@day").texts;
    return days.length > 1 ? [days[1], days.at(-1)] : [];
  }

  grouping(name) {
    if (this.labels.has(name)) return this.labels.get(name);
    this.calendar ??= {};
    if (this.calendar[name]) return this.calendar[name];
    let [first, last] = [Infinity, -Infinity];
    for (const day of this.days) {
      if (day < first) first = day;
      if (day > last) last = day;
    }
    const [texts, code] =
      name === "@day" ? [daysOf([first, last]), (day) => day - first] : [[...WEEKDAYS.keys()], weekdayOf];
    // Rows without a day get the code 0, which has no text.
    const codes = new Uint32Array(this.days.length);
    for (let row = 0; row < codes.length; row++) codes[row] = code(this.days[row]) + 1;
    return (this.calendar[name] = { codes, texts: [undefined, ...texts] });
  }
}
