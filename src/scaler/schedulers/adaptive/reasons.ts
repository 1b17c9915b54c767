/** The wording of decisions. */

import { counted, figure } from '../../../base/quantities.js';
import type { Model, Resource, ServiceModel } from '../../contract.js';
import type { Response } from './responses.js';

const MOST_CLAUSES = 4;

export function sentence(clauses: string[]): string {
  const rest = clauses.length - MOST_CLAUSES;
  return `${[...clauses.slice(0, MOST_CLAUSES), ...(rest > 0 ? [`and ${counted(rest, 'more pool')}`] : [])].join('; ')}.`;
}

/** One clause that says what happens to a pool, and on what evidence. */
export function describeResize(model: Model, service: ServiceModel, before: Resource[], after: Resource[]): string {
  const { name, rate, mi, backlog, concurrency } = service;
  let change = `${after.length > before.length ? 'grows' : 'shrinks'} from ${before.length} to ${after.length}`;
  if (before.length === 0) change = `starts with ${after.length}`;
  else if (before.length === after.length) change = `moves its ${after.length}`;
  const sites = [...new Set(after.map(({ site }) => site))];
  const place = model.sites.length > 1 && sites.length > 0 ? ` at ${sites.join(', ')}` : '';
  if (mi === undefined) return `${name} ${change}${place} until its cost is measured`;
  const load = model.wholeUnits
    ? `${figure(rate)} MB/s at ${figure(mi)} MI/MB`
    : `${figure(rate)} records/s at ${figure(mi * Math.max(1, concurrency))} ms each`;
  return `${name} ${change}${place} for ${load} with ${Math.round(backlog)} waiting`;
}

/** Such as "top up 2 pools and move 1 pool". */
export function describeResponses(choice: Response[]): string {
  const changes = choice.map(({ kind }) => kind).filter((kind) => kind !== 'keep');
  const parts = [...new Set(changes)].map(
    (kind) => `${kind} ${counted(changes.filter((other) => other === kind).length, 'pool')}`,
  );
  return parts.length > 1 ? `${parts.slice(0, -1).join(', ')} and ${parts.at(-1)}` : parts.join('');
}
