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
  const columns = [
    textColumn("Pipeline"),
    ...Object.values(FATES).map((title) => numberColumn(title, whole)),
    numberColumn("Share", twoPlacePercent),
  ];
  const rows = questions.map((question, index) => [
    titleOf(question),
    ...Object.keys(FATES).map((fate) => fates[index][fate]),
    fates[index].share,
  ]);
  const caveats = questions.flatMap((question, index) =>
    fates[index].caveats.map((each) => `${question.section.title}: ${each}`),
  );
  const causes = questions.flatMap((question, index) =>
    ["rejected", "skipped"].flatMap((measure) => {
      const { bars } = rankedBy({ facts: ["quality"], measure, by: "cause" }, question);
      return bars
        .filter(({ amount }) => amount)
        .map(({ name, amount }) => [titleOf(question), name, amount, amount / fates[index].read]);
    }),
  );
  return [
    card("quality rows", { title: "Rows read, kept and rejected", caveats, table: { columns, rows } }),
    card("quality causes", {
      title: "Rejected rows by cause",
      note:
        causes.some(([, cause]) => cause === "reversal") &&
        "A reversal is a refund; the charge that it cancels is reversed.",
      caveats,
      table: {
        columns: [
          textColumn("Pipeline"),
          textColumn("Cause"),
          numberColumn("Rows", whole),
          numberColumn("Share", twoPlacePercent),
        ],
        rows: causes,
      },
    }),
  ];
}
