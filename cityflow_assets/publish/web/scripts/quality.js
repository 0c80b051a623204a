// What became of the rows that were read.

const FATES = { read: "Read", kept: "Kept", rejected: "Rejected", skipped: "Not counted" };
const twoPlacePercent = numberFormat({ style: "percent", minimumFractionDigits: 2 });

function fatesOf(question) {
  const { fact, scope, caveats } = question.source({ facts: ["quality"], measure: "read" });
  const counts = Object.fromEntries(Object.keys(FATES).map((fate) => [fate, fact.total(fate, scope) ?? 0]));
  return { ...counts, caveats, share: counts.read ? counts.rejected / counts.read : null };
}

function rejectedTile(question) {
  const { rejected, skipped, share, caveats } = fatesOf(question);
  return tile(
    "Rows rejected",
    whole(rejected),
    detail("note", share !== null && `${twoPlacePercent(share)} of the rows read`),
    detail("note", skipped > 0 && `Lines not counted: ${whole(skipped)}`),
    detail("caveat", caveats.join(" ")),
  );
}

function qualityCards(sections) {
  const questions = sections.filter(({ facts }) => facts.quality).map((section) => new Question(section));
  const titleOf = ({ section, choice }) => section.title + (choice ? ` (${choice})` : "");
  const fates = questions.map(fatesOf);
  const columns = [textColumn("Pipeline"), ...Object.values(FATES).map((title) => numberColumn(title, whole)), numberColumn("Share rejected", twoPlacePercent)];
  const rows = questions.map((question, index) => [titleOf(question), ...Object.keys(FATES).map((fate) => fates[index][fate]), fates[index].share]);
  const caveats = questions.flatMap((question, index) => fates[index].caveats.map((each) => `${question.section.title}: ${each}`));
  const causes = questions.flatMap((question, index) => ["rejected", "skipped"].filter((fate) => fates[index][fate]).map((measure) => {
    const title = `${titleOf(question)}: rows ${FATES[measure].toLowerCase()}, by cause`;
    const ranked = rankedBy({ facts: ["quality"], measure, by: "cause", unit: "Rows" }, question);
    const bars = ranked.bars.filter(({ amount }) => amount);
    const table = { ...ranked.table, rows: ranked.table.rows.filter(([, amount]) => amount) };
    const note = bars.some(({ name }) => name === "reversal") && "A reversal is a refund; the charge that it cancels is reversed.";
    const draw = () => barsOf(title, bars, { format: whole, total: fates[index][measure] });
    return card(`quality ${question.section.name} ${measure}`, { title, note, caveats: ranked.caveats, table, draw });
  }));
  return [card("quality rows", { title: "Rows read, kept and rejected", caveats, table: { columns, rows }, isWide: true }), ...causes];
}
