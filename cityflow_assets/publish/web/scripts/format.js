// Numbers as text.

const numberFormat = (options) => new Intl.NumberFormat("en-US", options).format;
const whole = numberFormat({ maximumFractionDigits: 0 });
const twoPlaces = numberFormat({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
const compact = numberFormat({ notation: "compact", maximumSignificantDigits: 3 });
const STYLES = {
  dollars: numberFormat({ style: "currency", currency: "USD" }),
  percent: numberFormat({ style: "percent", minimumFractionDigits: 1 }),
};
const signedPercent = numberFormat({ style: "percent", minimumFractionDigits: 1, signDisplay: "exceptZero" });
const signedPoints = numberFormat({ minimumFractionDigits: 1, maximumFractionDigits: 1, signDisplay: "exceptZero" });

const smallNumber = numberFormat({ maximumSignificantDigits: 3 });

/** How to write a column's numbers, which come as text so that no digit is lost. */
function formatOf(texts) {
  const format = texts.every((text) => /^-?\d+$/.test(text ?? 0)) ? whole : twoPlaces;
  const isSmall = (text) => Math.abs(text) < 1 && Number(text) !== Number(twoPlaces(text));
  return (text) => (!Number.isFinite(Number(text)) ? text : isSmall(text) ? smallNumber(text) : format(text));
}

const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (numbers) => numbers.reduce((total, number) => total + (number ?? 0), 0);
const highest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), -Infinity);
const lowest = (numbers) => numbers.reduce((least, number) => Math.min(least, number), Infinity);
const compareText = new Intl.Collator("en", { numeric: true }).compare;

/** A colour between the faintest, at 0, and the strongest, at 1. */
function shade(share) {
  const [from, to, part] = share < 0.5 ? ["faint", "medium", share] : ["medium", "strong", share - 0.5];
  return `color-mix(in oklab, var(--${to}) ${Math.round(part * 200)}%, var(--${from}))`;
}
