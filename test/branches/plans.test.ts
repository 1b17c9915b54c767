import '../../src/app/connectors.js';
import { expect, test } from 'vitest';
import { Chase } from '../../src/runtime/changes/chase.js';
import { overtakers } from '../../src/workflow/branches.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { nextPlan } from '../../src/workflow/plan-next.js';

/** `a<in,b` reads `in` and `b`. A name with `w` waits, one with `r` retries, and one in capitals is a sink. `a2` is a new version. */
function planOf(text: string, previous?, choices = {}) {
  const workflow = { sources: { in: { type: 'http' } }, services: {}, sinks: {} };
  const [bundles, described] = [{}, {}];
  for (const [, name, version, inputs] of text.matchAll(/([a-zA-Z]+)(\d?)<(\S+)/g)) {
    const from = inputs.split(',');
    if (/[A-Z]/.test(name)) workflow.sinks[name] = { from, type: 'stdout' };
    else {
      workflow.services[name] = { from, use: 'trips' };
      bundles[name] = name + version;
      if (previous?.deployments[name]?.bundle === bundles[name]) continue;
      const calls = { concurrency: /[wr]/.test(name) ? 1 : 0, retries: name.includes('r') };
      described[name] = { version: version || '1', keyed: false, states: [], migrates: [], ...calls };
    }
  }
  const { spec } = parseWorkflow(JSON.stringify(workflow), { file: '/fleet.json' });
  return nextPlan(previous, { spec, bundles }, described, choices);
}

const branchesOf = (plan) => (plan.branches ?? []).map(({ members }) => members.join(' '));

test.each([
  ['w<in a<w A<a', []],
  ['r<in a<r A<a', ['r a A']],
  ['w<in a<in A<a B<w', ['w B']],
  ['w<in a<in A<a,w', []],
  ['w<in ww<in A<w B<ww', ['w A', 'ww B']],
  ['w<in ww<w A<ww B<in', ['w ww A']],
  ['w<in ww<w A<ww B<w', ['ww A']],
  ['w<in a<in b<a,w A<a B<b', ['w b B']],
  ['w<in ww<in a<w,ww A<w B<ww C<a', ['w A', 'ww B', 'a C']],
])('%s has the branches %j', (text, branches) => {
  expect(branchesOf(planOf(text))).toEqual(branches);
});

test('what followed a removed service stays in its branch until that has recovered', () => {
  const first = planOf('w<in a<w A<a B<in');
  const second = planOf('a<in A<a B<in', first);
  expect(second.branches).toMatchObject([{ id: first.branches[0].id, members: ['a', 'A'] }]);
  expect(branchesOf(planOf('a<in A<a B<in', second, { recovered: [first.ids.w] }))).toEqual([]);
});

test('making a branch changes the id of no later node', () => {
  const first = planOf('a<in A<a B<in');
  const regrouped = planOf('a<in A<a B<in', first, { slow: ['a'] });
  expect(branchesOf(regrouped)).toEqual(['a A']);
  const [calm, slowed] = [first, regrouped].map((plan) => planOf('a<in b<in A<a B<b', plan).ids);
  expect(slowed).toEqual(calm);
});

test.each([
  ['u<in w2<u a<w A<a B<u', {}, ['w']],
  ['u<in w2<u a2<w A<a B<u', {}, ['w', 'a']],
  ['u<in w<u a2<w A<a B<u', {}, []],
  ['u2<in w2<u a<w A<a B<u', {}, []],
  ['u<in w2<in a<w A<a B<u', {}, []],
])('a change to %s with %j may overtake with %j', (text, choices, services) => {
  const before = planOf('u<in w<u a<w A<a B<u');
  expect(overtakers(before, planOf(text, before, choices), before.branches[0].id)).toEqual(services);
});

test('a rollback may overtake with any service, but only an automatic one does so however short the backlog', () => {
  const before = planOf('u<in w<u a2<w A<a B<u', planOf('u<in w<u a<w A<a B<u'));
  const [{ id }] = before.branches;
  const branch = { id, plan: before, overtaken: 0, taken: 100, backlog: 1, working: true };
  for (const isUrgent of [false, true]) {
    const after = planOf('u<in w<u a<w A<a B<u', before, { rollBack: ['a'], isUrgent });
    expect(overtakers(before, after, id)).toEqual(['a']);
    expect(new Chase(2000).review(branch, [before, after])).toBe(isUrgent ? after.revision : 0);
  }
});
