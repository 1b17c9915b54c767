import type { FleetEvent } from '../../src/api/fleet/events.js';
import type { Heard } from '../../src/api/fleet/positions.js';
import { capitalised, spanText, speedText } from '../../src/api/fleet/units.js';
import { moment } from '../format.js';

/** The map's colours and their key. */
export const AGES = [
  { under: 60_000, tone: 'accent', label: 'seen in the last minute' },
  { under: 600_000, tone: 'aging', label: 'seen 1 to 10 min ago' },
  { under: Infinity, tone: 'old', label: 'seen over 10 min ago' },
];

export const ageOf = ({ time }: Heard, now: number): (typeof AGES)[number] =>
  AGES.find(({ under }) => now - time < under) ?? AGES[0];

/** Clocks differ a little, so only a fix that is well ahead is called so. */
export const ageText = ({ time }: Heard, now: number): string =>
  time - now > 30_000 ? `dated ${spanText(time - now)} ahead` : `${spanText(now - time)} ago`;

export const joined = (...parts: (string | false | undefined)[]): string => parts.filter(Boolean).join(' · ');

export const speedOf = ({ speed }: { speed?: number }): string | undefined =>
  speed === undefined ? undefined : speedText(speed * 3.6);

export function detailOf({ facts, episode }: FleetEvent): string {
  const told = facts.map(({ text, time }) => (time === undefined ? text : `${text} ${moment(time)}`)).join(', ');
  return [capitalised(told), episode?.outcome].filter(Boolean).join('. ');
}
