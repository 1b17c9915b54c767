import '../../src/app/connectors.js';
import { resolve } from 'node:path';
import { expect, test } from 'vitest';
import { SCHEDULER_NAMES } from '../../src/scaler/schedulers/built-in.js';
import { mergeEdits } from '../../src/workflow/edits.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { diffPlans } from '../../src/workflow/plan-diff.js';
import { BUILT_IN_SCHEDULERS } from '../../src/workflow/scheduling.js';

const specOf = (scheduling, service = '') =>
  parseWorkflow(
    `sources: { in: { type: http } }\nservices: { task: { from: in, use: trips, ${service} } }\nscheduling: ${scheduling}`,
    { file: '/fleet/w.yaml' },
  ).spec;

test('the block is read with units, defaults, typed params and an absolute path', () => {
  const { scheduling, services } = specOf(
    `
  scheduler: mine.ts
  params: { spare: 2, eager: true }
  objective: { lag: 1.5s }
  sites:
    depot:
    cloud: { slots: 7, price: 2e-3, boot: 30s }`,
    'site: cloud',
  );
  expect(services.task.site).toBe('cloud');
  expect(scheduling).toEqual({
    scheduler: resolve('/fleet/mine.ts'),
    params: { spare: 2, eager: true },
    objective: { lag: 1500 },
    priority: 1,
    policy: 'cost',
    sites: { depot: { price: 0, boot: 0, egress: 0 }, cloud: { slots: 7, price: 0.002, boot: 30_000, egress: 0 } },
  });
});

test('a workflow can name every built-in scheduler', () => {
  expect(BUILT_IN_SCHEDULERS.toSorted()).toEqual(SCHEDULER_NAMES.toSorted());
});

test.each([
  ['{ scheduler: genetik }', '', /w\.yaml:3:\d+: scheduling.scheduler cannot be.*Did you mean "genetic"/s],
  ['{ scheduler: threshold. }', '', /Did you mean "threshold"/],
  ['{ priorty: 2 }', '', /Did you mean "priority"/],
  ['{ priority: 0 }', '', /above 0/],
  ['{ budget: -1 }', '', /cents a second above 0/],
  ['{ objective: { lag: 2 } }', '', /needs a unit/],
  ['{ objective: { lag: 2s, throughput: 5 } }', '', /has both/],
  ['{ objective: {} }', '', /has neither/],
  ['{ sites: { 7: {} } }', '', /not a name for a site/],
  ['{ sites: { depot: {} } }', 'site: depo', /w\.yaml:2:\d+: .*not a site.*Did you mean "depot"/s],
  ['{}', 'site: depot', /Name it under scheduling.sites/],
  ['{ sites: { a: { slots: 2 }, b: {} } }', 'site: a, replicas: 3', /pinned to "a" need 3 slots, and it has 2/],
  ['{ sites: { a: { slots: 1 }, b: { slots: 1 } } }', 'replicas: 3', /together have 2/],
])('%s with "%s" is refused', (scheduling, service, message) => {
  expect(() => specOf(scheduling, service)).toThrow(message);
});

test.each([
  ['', '{ scheduler: adaptive }', []],
  ['', '{ scheduler: threshold, priority: 2 }', ['scheduling: scheduler adaptive -> threshold; new priority']],
  ['{ sites: { a: {}, b: {} } }', '{ sites: { b: {}, a: {} } }', ['scheduling: new sites']],
])('from "%s" to %s, the difference is %j', (before, after, lines) => {
  const planOf = (scheduling) => ({ spec: specOf(scheduling), deployments: { task: { version: '1' } } });
  expect(diffPlans(planOf(before), planOf(after))).toEqual(lines);
});

test('at a restart, an edited block wins whole, and an untouched one leaves what runs', () => {
  const of = (scheduling) => ({ spec: specOf(scheduling), bundles: { task: 'hash' } });
  const [read, edited, live] = ['{ priority: 2 }', '{ objective: { lag: 1s } }', '{ policy: burst }'].map(of);
  expect(mergeEdits(read, edited, live).spec.scheduling).toEqual(edited.spec.scheduling);
  expect(mergeEdits(read, read, live).spec.scheduling).toEqual(live.spec.scheduling);
  expect(mergeEdits(read, of(''), live).spec.scheduling).toBeUndefined();
});
