import type { ServiceStatus } from '../src/runtime/public/handles.js';

const compact = new Intl.NumberFormat('en-US', { notation: 'compact', maximumSignificantDigits: 3 });

export function amount(value: number): string {
  if (value >= 10_000) return compact.format(value).replace('K', 'k');
  return value.toLocaleString('en-US', { maximumFractionDigits: value < 0.1 ? 2 : value < 10 ? 1 : 0 });
}

export function duration(ms: number): string {
  if (ms < 1000) return `${amount(ms)} ms`;
  if (ms < 120_000) return `${amount(ms / 1000)} s`;
  return ms < 7_200_000 ? `${amount(ms / 60_000)} min` : `${amount(ms / 3_600_000)} h`;
}

export const percent = (share: number): string => `${Math.round(share * 100)}%`;
export const counted = (count: number, noun: string): string => `${amount(count)} ${noun}${count === 1 ? '' : 's'}`;
export const clock = (at: number): string => new Date(at).toTimeString().slice(0, 8);
export const shortened = (text: string, most: number): string =>
  text.length > most ? `${text.slice(0, most - 1)}…` : text;

/** A query's version is six digits of a hash, which a "v" would run into, as it would into a word. */
export const versionText = (version: string): string =>
  /^[\da-f]{6}$/.test(version) ? `#${version}` : /^\d/.test(version) ? `v${version}` : version;

export const isFixed = ({ replicaRange: range }: ServiceStatus): boolean =>
  range !== undefined && range.min === range.max;

export function poolText(service: ServiceStatus): string {
  const { replicaRange: range } = service;
  if (!range) return 'automatic';
  return isFixed(service) ? `fixed at ${range.max}` : `automatic, from ${range.min} to ${range.max}`;
}

export function moment(at: number): string {
  const date = new Date(at);
  if (date.toDateString() === new Date().toDateString()) return clock(at);
  return `${date.toLocaleDateString(undefined, { dateStyle: 'medium' })} ${clock(at)}`;
}
