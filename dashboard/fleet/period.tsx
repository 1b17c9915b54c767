/** The time that a vehicle's page shows. */
import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { submitted } from '../hooks.js';
import { go, type Route } from '../navigation.js';

/** With no `until`, it grows as fixes come. */
export interface Period {
  since: number;
  until?: number;
  /** Set if it is the last so many milliseconds. */
  last?: number;
}

const HOUR = 3_600_000;
const AROUND_MS = HOUR / 4;
const PRESETS = { '15 min': HOUR / 4, '1 h': HOUR, '6 h': 6 * HOUR, '24 h': 24 * HOUR, '7 days': 168 * HOUR };

/** Anything can stand in an address. */
export const timeIn = (text?: string): number | undefined => (/^\d{1,14}$/.test(text ?? '') ? Number(text) : undefined);

/** Unless the address says otherwise, it is the last hour, or the vehicle's own last hour if that is over. */
export function periodOf(route: Route, now: number, lastFix = now): Period {
  const [since, until, last, at] = [route.since, route.until, route.last, route.at].map(timeIn);
  if (since !== undefined) return { since, until };
  if (last !== undefined) return { since: Math.max(0, now - last), last };
  if (at !== undefined) return { since: Math.max(0, at - AROUND_MS), until: at + AROUND_MS };
  if (lastFix < now - HOUR) return { since: Math.max(0, lastFix - HOUR), until: lastFix + 60_000 };
  return { since: now - HOUR, last: HOUR };
}

export function showPeriod(vehicle: string, since: number, until?: number): void {
  go({ vehicle, since: String(Math.floor(since)), until: until === undefined ? until : String(Math.ceil(until)) });
}

/** As a datetime-local field wants it: in the browser's time zone. */
const local = (at: number): string =>
  new Date(at - new Date(at).getTimezoneOffset() * 60_000).toISOString().slice(0, 16);

export function PeriodPicker({ vehicle, period }: { vehicle: string; period: Period }): VNode {
  const [isBackwards, setBackwards] = useState(false);
  const choose = (form: FormData): void => {
    const [since, until] = ['since', 'until'].map((name) => new Date(String(form.get(name))).getTime());
    setBackwards(until <= since);
    if (!(until <= since)) showPeriod(vehicle, since, Number.isNaN(until) ? undefined : until);
  };
  const until = period.until === undefined ? '' : local(Math.ceil(period.until / 60_000) * 60_000);
  return (
    <div class="period">
      <div class="presets">
        {Object.entries(PRESETS).map(([label, ms]) => (
          <button
            key={label}
            type="button"
            aria-pressed={period.last === ms}
            onClick={() => go({ vehicle, last: String(ms) })}
          >
            {label}
          </button>
        ))}
      </div>
      <form key={`${period.since} ${period.until}`} onSubmit={submitted(choose)}>
        <label>
          From
          <input
            type="datetime-local"
            name="since"
            required
            min="1970-01-02T00:00"
            defaultValue={local(period.since)}
          />
        </label>
        <label>
          To
          <input type="datetime-local" name="until" defaultValue={until} />
        </label>
        <button type="submit">Show</button>
      </form>
      {isBackwards && (
        <p class="problem" role="alert">
          The end must come after the start.
        </p>
      )}
    </div>
  );
}
