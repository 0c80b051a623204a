// What became of the rows that were read.

const FATES = { read: "Read", stray: "Stray", kept: "Kept", rejected: "Rejected", skipped: "Not counted" };
const twoPlacePercent = numberFormat({ style: "percent", minimumFractionDigits: 2 });

/** A stray has no day, so it counts where all the loaded days of its file's month are chosen. */
function straysOf(question, { filters }) {
  const { strays } = question.section.facts;
  const months = strays?.sums("stray", { filters, by: ["@day"] }) ?? [];
  const shares = months.map(([day, count]) => {
    const month = GRAINS.month(day);
    const [chosen, loaded] = [overlap(month, question.range ?? month), month].map((each) => question.loadedDays(each));
    return { count, isChosen: chosen.length > 0, isWhole: chosen.length === loaded.length };
  });
  const counts = (test) => sum(shares.filter((each) => each.isChosen && test(each)).map(({ count }) => count));
  return { stray: counts(({ isWhole }) => isWhole), leftOut: counts(({ isWhole }) => !isWhole) };
}

function fatesOf(question) {
  const { fact, scope, caveats } = question.source({ facts: ["quality"], measure: "read" });
  const counts = Object.fromEntries([...fact.measures.keys()].map((fate) => [fate, fact.total(fate, scope) ?? 0]));
  const strays = straysOf(question, scope);
  const read = counts.read + strays.stray;
  return { ...counts, ...strays, read, caveats, share: read ? counts.rejected / read : null };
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
  const hasStrays = sections.some(({ facts }) => facts.strays);
  const shown = Object.keys(FATES).filter((fate) => hasStrays || fate !== "stray");
  const columns = [
    textColumn("Pipeline"),
    ...shown.map((fate) => numberColumn(FATES[fate], whole)),
    numberColumn("Share rejected", twoPlacePercent),
  ];
  const rows = questions.map((question, index) => [
    titleOf(question),
    ...shown.map((fate) => fates[index][fate]),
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
  const leftOut = sum(fates.map((each) => each.leftOut));
  const holds = () => {
    const all = questions.map((question) => holdingsOf(question, (label) => label === question.section.choice));
    const ends = all.flatMap(({ range }) => range ?? []);
    return {
      range: ends.length ? [lowest(ends), highest(ends)] : null,
      filters: all.flatMap(({ filters }) => filters),
      doubts: all.flatMap(({ doubts }, index) => doubts.map((each) => `${questions[index].section.title}: ${each}`)),
    };
  };
  return [
    card("quality rows", {
      title: "Rows read, kept and rejected",
      note: hasStrays && "Read includes the strays: trips whose pickup is missing or outside their file's month.",
      caveats: present([caveats, leftOut > 0 && `Leaves out ${counted(leftOut, "stray")} of partly chosen months.`]),
      table: { columns, rows },
      holds,
    }),
    card("quality causes", {
      title: "Rejected rows by cause",
      note:
        causes.some(([, cause]) => cause === "reversal") &&
        "A reversal is a refund; the charge that it cancels is reversed.",
      caveats,
      holds,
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
