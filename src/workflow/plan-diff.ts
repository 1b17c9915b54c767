import { basename } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { outputName, percent, sharedBy } from './edges.js';
import { NODE_KINDS, SECTIONS } from './graph.js';
import type { Plan } from './plan.js';
import { schedulingOf } from './scheduling.js';
import type { EdgeSpec, ReplicaRange, SchedulingSpec } from './spec.js';

/** What differs between two plans, a line each. It names settings but never shows them, as they may be secret. */
export function diffPlans(before: Plan, after: Plan): string[] {
  const lines: string[] = [];
  if (!isDeepStrictEqual(before.spec.broker, after.spec.broker)) lines.push('change the embedded broker');
  const storage = settingChanges(before.spec.storage, after.spec.storage).map((change) =>
    change.endsWith('syncInterval') ? change : `${change} budget`,
  );
  if (storage.length > 0) lines.push(`storage: ${storage.join('; ')}`);
  const scheduling = schedulingChanges(schedulingOf(before.spec), schedulingOf(after.spec));
  if (scheduling.length > 0) lines.push(`scheduling: ${scheduling.join('; ')}`);
  for (const section of SECTIONS) {
    const [old, now] = [before.spec[section], after.spec[section]] as Record<string, object>[];
    const kind = NODE_KINDS[section];
    for (const name of Object.keys(old)) if (!(name in now)) lines.push(`remove ${kind} ${name}`);
    for (const name of Object.keys(now)) {
      const { from } = now[name] as { from?: EdgeSpec[] };
      if (!(name in old)) {
        lines.push(`add ${kind} ${name}${from ? `, reading ${edgesText(from)}` : ''}`);
        continue;
      }
      const changes = settingChanges(old[name], now[name]);
      if (section === 'services') changes.unshift(...codeChanges(before, after, name));
      if (changes.length > 0) lines.push(`${kind} ${name}: ${changes.join('; ')}`);
    }
  }
  return lines;
}

export function edgeText(edge: EdgeSpec): string {
  const share = edge.share === undefined ? '' : ` (${percent(edge.share)} by ${sharedBy(edge)})`;
  return `${outputName(edge)}${edge.as === undefined ? '' : ` as ${edge.as}`}${share}`;
}

function edgesText(edges: EdgeSpec[]): string {
  return edges.map(edgeText).join(', ');
}

export function rangeText(range: ReplicaRange | undefined): string {
  if (!range) return 'auto';
  return range.min === range.max ? `${range.min}` : `${range.min} to ${range.max}`;
}

function codeChanges(before: Plan, after: Plan, name: string): string[] {
  const [old, now] = [before.deployments[name], after.deployments[name]];
  const changes: string[] = [];
  if (old.version !== now.version) changes.push(`version ${old.version} -> ${now.version}`);
  else if (old.bundle !== now.bundle) changes.push(`new code, still version ${now.version}`);
  if (old.keeps && !now.keeps && old.codeRevision === now.codeRevision) {
    changes.push(`version ${now.version} has passed its probation`);
  }
  if (old.keyed && old.table !== now.table) changes.push('state reset');
  return changes;
}

function schedulingChanges(before: SchedulingSpec, after: SchedulingSpec): string[] {
  // The order of the sites counts, as the first is home.
  const settings = ({ scheduler, bundle, sites, ...rest }: SchedulingSpec): object => ({
    ...rest,
    sites: Object.entries(sites),
  });
  const changes = settingChanges(settings(before), settings(after));
  const [old, now] = [before, after].map(({ scheduler }) => basename(scheduler));
  if (old !== now) changes.unshift(`scheduler ${old} -> ${now}`);
  else if (before.bundle?.code !== after.bundle?.code) changes.unshift(`new code in ${now}`);
  return changes;
}

function settingChanges(before: object, after: object): string[] {
  const [old, now] = [before, after] as Record<string, unknown>[];
  return [...new Set([...Object.keys(old), ...Object.keys(now)])]
    .filter((key) => key !== 'module' && key !== 'use' && !isDeepStrictEqual(old[key], now[key]))
    .map((key) => {
      if (key === 'from') return `reads ${edgesText(old.from as EdgeSpec[])} -> ${edgesText(now.from as EdgeSpec[])}`;
      if (key !== 'replicas') return `new ${key}`;
      return `replicas ${rangeText(old.replicas as ReplicaRange)} -> ${rangeText(now.replicas as ReplicaRange)}`;
    });
}
