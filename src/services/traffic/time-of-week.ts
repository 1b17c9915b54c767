const MINUTE_MS = 60_000;
const DAYS = ['Mon', 'Tue', 'Wed', 'Thu', 'Fri', 'Sat', 'Sun'];

/** Gives the milliseconds since Monday began, by a time zone's clock. */
export function timeOfWeekIn(timeZone: string): (time: number) => number {
  // Formatting dates loads several megabytes of locale data.
  if (timeZone === 'UTC') return (time) => (time + 3 * 1440 * MINUTE_MS) % (7 * 1440 * MINUTE_MS);
  const format = formatIn(timeZone);
  let last = { minute: Number.NaN, ofWeek: 0 };
  return (time) => {
    const minute = Math.floor(time / MINUTE_MS);
    if (minute !== last.minute) {
      const parts = Object.fromEntries(format.formatToParts(time).map(({ type, value }) => [type, value]));
      last = { minute, ofWeek: (DAYS.indexOf(parts.weekday) * 24 + Number(parts.hour)) * 60 + Number(parts.minute) };
    }
    return last.ofWeek * MINUTE_MS + (time - minute * MINUTE_MS);
  };
}

function formatIn(timeZone: string): Intl.DateTimeFormat {
  try {
    return new Intl.DateTimeFormat('en', {
      timeZone,
      weekday: 'short',
      hour: 'numeric',
      minute: 'numeric',
      hourCycle: 'h23',
    });
  } catch {
    throw new Error(`timezone must be a name such as Europe/Helsinki or UTC, not '${timeZone}'`);
  }
}
