// Unpacks the sums that `publish/facts.py` has packed, and adds them up.

const OTHERS = "(all others)";

async function inflate(block) {
  const text = atob(block);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}

class Fact {
  static async unpack(packed) {
    const months = Object.keys(packed.blocks).sort();
    return new Fact(packed, months, await Promise.all(months.map((month) => inflate(packed.blocks[month]))));
  }

  /** Each column becomes one typed array. A label is kept as its number in a list, and a null measure as NaN. */
  constructor({ labels, measures, grain, dailyFrom }, months, blocks) {
    this.isDated = grain !== "none";
    this.dailyFrom = grain === "month" ? Infinity : (dayOf(dailyFrom) ?? -Infinity);
    const size = sum(blocks.map(([days]) => days.length));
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
    this.days = column(0, Float32Array, (day, month) => starts[month] + day - 1);
    this.labels = new Map(labels.map((name, index) => {
      const known = new Map();
      let last, code;
      const codes = column(index + 1, Uint32Array, (value) => {
        if (value !== last) code = known.get((last = value)) ?? known.set(value, known.size).size - 1;
        return code;
      });
      return [name, { codes, texts: [...known.keys()].map((value) => (value === null ? "(none)" : `${value}`)) }];
    }));
    this.measures = new Map(measures.map(([name, places], index) => {
      const values = column(labels.length + index + 1, Float64Array, (value) => value ?? NaN);
      return [name, { places, values }];
    }));
  }

  /** The range that it can answer for: where it has only months, the whole of those that are asked for. */
  covered([first, last]) {
    return [first < this.dailyFrom ? monthStart(first) : first, last < this.dailyFrom ? monthEnd(last) : last];
  }

  /**
   * A measure's sums as [label, label, ..., sum], for each group that has a value. `by` names labels, or "@day" or
   * "@weekday". Without a `range`, all rows count; with `having`, only those in which that measure is not null.
   */
  sums(measure, { range, filters = new Map(), by = [], having = measure }) {
    const { days } = this;
    const { values, places } = this.measures.get(measure);
    const required = this.measures.get(having).values;
    const followed = [...filters].filter(([name]) => this.labels.has(name));
    const columns = followed.map(([name]) => this.labels.get(name).codes);
    const wanted = followed.map(([name, text]) => this.labels.get(name).texts.indexOf(text));
    const groups = by.map((name) => this.grouping(name));
    const [isLimited, first, last] = [Boolean(range) && this.isDated, ...(range ?? [])];
    const totals = new Float64Array(groups.reduce((size, { texts }) => size * texts.length, 1)).fill(NaN);
    rows: for (let row = 0; row < days.length; row++) {
      if (isLimited && !(days[row] >= first && days[row] <= last)) continue;
      for (let index = 0; index < columns.length; index++) if (columns[index][row] !== wanted[index]) continue rows;
      if (Number.isNaN(values[row] + required[row])) continue;
      let key = 0;
      for (let index = 0; index < groups.length; index++) key = key * groups[index].texts.length + groups[index].codes[row];
      totals[key] = (totals[key] || 0) + values[row];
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

  total(measure, scope) {
    return this.sums(measure, scope)[0]?.[0] ?? null;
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
    const dated = this.days.filter((day) => day === day);
    const first = lowest(dated);
    const [texts, code] = name === "@day"
      ? [daysOf([first, highest(dated)]), (day) => day - first]
      : [[...WEEKDAYS.keys()], weekdayOf];
    // Rows without a day get the code 0, which has no text.
    const codes = new Uint32Array(this.days.length);
    for (let row = 0; row < codes.length; row++) codes[row] = code(this.days[row]) + 1;
    return (this.calendar[name] = { codes, texts: [undefined, ...texts] });
  }
}
