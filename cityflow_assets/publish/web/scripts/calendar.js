// A day is its number since 1970, in no time zone. A range is [first, last], ends included.

const DAY_MILLISECONDS = 86400000;
const MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

const dateOf = (day) => new Date(day * DAY_MILLISECONDS);
const isoOf = (day) => dateOf(day).toISOString().slice(0, 10);
const weekdayOf = (day) => (((day + 3) % 7) + 7) % 7;
const lengthOf = ([first, last]) => Math.max(0, last - first + 1);
const overlap = (one, other) => [Math.max(one[0], other[0]), Math.min(one[1], other[1])];
const daysOf = (range) => Array.from({ length: lengthOf(range) }, (_, index) => range[0] + index);
const isSameRange = (one, other) => one[0] === other[0] && one[1] === other[1];

/** Null for anything but a real date. */
function dayOf(text) {
  const day = /^\d{4}-\d\d-\d\d$/.test(text) ? Date.parse(text) / DAY_MILLISECONDS : NaN;
  return Number.isFinite(day) && isoOf(day) === text ? day : null;
}

/** The first day of the month that is some months after the day's. */
function monthStart(day, later = 0) {
  const date = dateOf(day);
  return date.setUTCMonth(date.getUTCMonth() + later, 1) / DAY_MILLISECONDS;
}

const monthEnd = (day) => monthStart(day, 1) - 1;
const yearStart = (day) => monthStart(day, -dateOf(day).getUTCMonth());
const isWholeMonths = ([first, last]) => first === monthStart(first) && last === monthEnd(last);
const monthCount = ([first, last]) => Math.round((last - first + 1) / 30.44);

/** For each grain, the range that a day lies in. */
const GRAINS = {
  day: (day) => [day, day],
  week: (day) => [day - weekdayOf(day), day - weekdayOf(day) + 6],
  month: (day) => [monthStart(day), monthEnd(day)],
};

/** The next range of the same length, or with -1 the previous. Whole months stay whole months. */
function shifted(range, direction) {
  if (!isWholeMonths(range)) return range.map((day) => day + direction * lengthOf(range));
  const months = direction * monthCount(range);
  return [monthStart(range[0], months), monthStart(range[1], months + 1) - 1];
}

function yearBefore(range) {
  const back = (day) => Math.min(monthStart(day, -12) + day - monthStart(day), monthStart(day, -11) - 1);
  return [back(range[0]), isWholeMonths(range) ? monthEnd(back(range[1])) : back(range[1])];
}

const monthText = (day) => `${MONTHS[dateOf(day).getUTCMonth()]} ${dateOf(day).getUTCFullYear()}`;
const dayText = (day) => `${dateOf(day).getUTCDate()} ${monthText(day)}`;

/** As in "3 – 9 Jan 2024" and "Jan – Mar 2024": what both ends share is said once. */
function rangeText(range) {
  const [start, end] = range.map((day) => (isWholeMonths(range) ? monthText : dayText)(day).split(" "));
  const shared = start.findLastIndex((word, index) => word !== end[index]) + 1;
  return [start.slice(0, shared).join(" "), end.join(" ")].filter(Boolean).join(" – ");
}

/** Sorted days as ranges of consecutive ones. */
function stretches(days) {
  const ranges = [];
  for (const day of days) {
    if (ranges.at(-1)?.[1] === day - 1) ranges.at(-1)[1] = day;
    else ranges.push([day, day]);
  }
  return ranges;
}
