import { DECODING, type Stage } from './demand.js';
import { hostsOf } from './layouts.js';

function figure(value: number): number {
  return Number(value.toPrecision(3));
}

/** One clause that says what happens to a pool, and on what evidence. */
export function describeChange({ service, pool: before }: Stage, after: number[]): string {
  const { name, rate, backlog, cost, concurrency } = service;
  const hosts = hostsOf(after).sort((a, b) => a - b);
  const place = `worker${hosts.length > 1 ? 's' : ''} ${hosts.join(', ')}`;
  const change =
    after.length === before.length || name === DECODING
      ? `moves to ${place}`
      : `${after.length > before.length ? 'grows' : 'shrinks'} from ${before.length} to ${after.length} on ${place}`;
  const each = cost ? ` at ${figure(cost.cpuMs + cost.waitMs * concurrency)} ms each` : '';
  const evidence = `${figure(rate)} records/s${each} with ${Math.round(backlog)} waiting`;
  return `${name === DECODING ? 'decoding' : name} ${change} for ${evidence}`;
}
