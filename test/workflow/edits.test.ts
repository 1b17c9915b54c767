import '../../src/app/connectors.js';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { asStored, insertService, mergeEdits, removeService } from '../../src/workflow/edits.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { blueprintOf } from '../../src/workflow/plan.js';
import { nextPlan } from '../../src/workflow/plan-next.js';

const entries = (nodes, rest) =>
  Object.entries(nodes).map(([name, from]) => `${name}: { from: [${from}], ${rest(name)} }`);

function blueprint(services, sinks = { out: 'in' }) {
  const text = `
sources: { in: { type: http }, other: { type: http } }
services: { ${entries(services, () => 'module: ./x.ts')} }
sinks: { ${entries(sinks, (name) => `type: file, path: ${name}.ndjson`)} }`;
  const { spec } = parseWorkflow(Buffer.from(text), { file: '/w/workflow.yaml', env: {} });
  return { spec, bundles: Object.fromEntries(Object.keys(services).map((name) => [name, 'hash'])) };
}

function planOf(wanted, previous?) {
  const description = { version: '1', keyed: false, concurrency: 1, states: [], migrates: [] };
  const described = Object.fromEntries(Object.keys(wanted.bundles).map((name) => [name, description]));
  return nextPlan(previous, asStored(wanted), described);
}

const code = (...from) => ({ bundle: 'hash', module: '/w/x.ts', params: {}, from: from.map((node) => ({ node })) });

describe('insert and remove', () => {
  it('keeps the name, share and keys of a rerouted edge, and a bypass undoes it', () => {
    const first = planOf(blueprint({ a: '{ node: in, share: 0.2 }', b: '{ node: in, share: 30% }, other' }));
    const edited = blueprintOf(first);
    insertService(edited, 'x', code('in'), ['b']);
    const second = planOf(edited, first);
    expect(second.spec.services.b.from).toEqual([{ node: 'x', as: 'in', share: 0.3 }, { node: 'other' }]);
    expect(second.partitions['b x']).toEqual(first.partitions['b in']);

    removeService(edited, 'x', 'bypass');
    const third = planOf(edited, second);
    expect(third.spec).toEqual(first.spec);
    expect(third.partitions).toEqual(first.partitions);
  });

  it('adds a further input to sinks and services, but not to a query', () => {
    const edited = blueprint({ a: 'other', q: 'other' });
    insertService(edited, 'x', code('in'), [], ['a', 'out', 'a']);
    expect(edited.spec.services.a.from).toEqual([{ node: 'other' }, { node: 'x' }]);
    expect(edited.spec.sinks.out.from).toEqual([{ node: 'in' }, { node: 'x' }]);
    edited.spec.services.q.module = '/w/q.sql';
    expect(() => insertService(edited, 'y', code('in'), [], ['q'])).toThrow('"q" is a query');
  });

  it("keeps inserted services connected when the file edits their reader's other inputs", () => {
    const [read, live] = [1, 2].map(() => blueprint({ a: 'in' }, { out: 'in, a' }));
    insertService(live, 'x', code('in'), ['out']);
    insertService(live, 'y', code('in'), [], ['out']);
    const { spec } = mergeEdits(read, blueprint({ a: 'in' }, { out: 'in, other' }), live);
    expect(spec.sinks.out.from).toEqual([{ node: 'x', as: 'in' }, { node: 'other' }, { node: 'y' }]);
  });

  it('joins several inputs of a reader into one', () => {
    const edited = blueprint({ a: 'in, other' });
    insertService(edited, 'x', code('in', 'other'), ['a', 'out']);
    expect(edited.spec.services.a.from).toEqual([{ node: 'x' }]);
    expect(edited.spec.sinks.out.from).toEqual([{ node: 'x', as: 'in' }]);
  });

  it('removes a subtree, and only the sinks that it leaves with no input', () => {
    const edited = blueprint({ a: 'in', b: 'a', c: 'b.late, other', d: 'in' }, { one: 'c', both: 'b, d' });
    expect(() => removeService(edited, 'a', 'leaf')).toThrow('would also remove service b, service c, sink one\n');
    removeService(edited, 'a', 'subtree');
    expect(Object.keys(edited.bundles)).toEqual(['d']);
    expect(Object.entries(edited.spec.sinks).map(([name, { from }]) => [name, from])).toEqual([
      ['both', [{ node: 'd' }]],
    ]);
  });

  it.each([
    [{ a: 'in' }, (edited) => insertService(edited, 'a', code('in'), []), 'already a service named "a"'],
    [{ a: 'in' }, (edited) => insertService(edited, 'out', code('in'), []), 'same name'],
    [{ a: 'in' }, (edited) => insertService(edited, '__proto__', code('in'), []), 'cannot be the name'],
    [{ a: 'in' }, (edited) => insertService(edited, 'x', code('other'), ['a']), 'does not read other'],
    [{ a: 'in', b: 'a' }, (edited) => insertService(edited, 'x', code('in', 'b'), ['a']), 'cycle'],
    [{ a: 'in', b: 'a.late' }, (edited) => removeService(edited, 'a', 'bypass'), 'only side outputs'],
    [
      { a: '{ node: in, share: 0.5 }', b: 'a', c: 'a' },
      (edited) => removeService(edited, 'a', 'bypass'),
      'which share',
    ],
  ])('refuses an edit of %j', (services, edit, message) => {
    const edited = blueprint(services);
    expect(() => {
      edit(edited);
      planOf(edited);
    }).toThrow(message);
  });
});

describe('shares', () => {
  it.each(['0.29', '.29', '29%', '29 %', '"0,29"'])('reads %s', (share) => {
    const plan = planOf(blueprint({ a: `{ node: in, share: ${share} }` }));
    expect(plan.partitions['a in'].ranges).toEqual([[0, 290_000]]);
  });

  it.each([
    [{ a: '{ node: in, share: 30 }' }, 'such as 0.3 or 30%'],
    [{ a: '{ node: in, share: 0 }' }, 'such as 0.3 or 30%'],
    [{ a: '{ node: in, by: route }' }, 'has no share'],
    [{ a: '{ node: in, share: 0.7 }', b: '{ node: in, share: 40% }' }, 'brings its shares to 110%'],
    [{ a: '{ node: in, share: 0.1 }', b: '{ node: in, share: 0.1, by: route }' }, '"a" shares it by vehicle'],
  ])('refuses %j', (services, message) => {
    expect(() => blueprint(services)).toThrow(message);
  });

  it('stay disjoint and exact, and move no more slots than they must', () => {
    const shares = fc.dictionary(fc.constantFrom('a', 'b', 'c', 'd'), fc.integer({ min: 1, max: 25 }), { minKeys: 1 });
    const percentsOf = ({ ranges }) =>
      ranges.flatMap(([start, end]) => Array.from({ length: (end - start) / 10_000 }, (_, at) => start / 10_000 + at));
    const holds = fc.property(fc.array(shares, { maxLength: 6 }), (steps) => {
      let plan: ReturnType<typeof planOf> | undefined;
      for (const step of steps) {
        const before = plan?.partitions ?? {};
        const edges = Object.entries(step).map(([name, share]) => [name, `{ node: in, share: ${share}% }`]);
        plan = planOf(blueprint(Object.fromEntries(edges)), plan);
        const all = Object.values(plan.partitions).flatMap(percentsOf);
        expect(new Set(all).size).toBe(all.length);
        for (const [name, share] of Object.entries(step)) {
          const now = percentsOf(plan.partitions[`${name} in`]);
          const old = percentsOf(before[`${name} in`] ?? { ranges: [] });
          expect(now).toHaveLength(share);
          expect(now.filter((slot) => old.includes(slot))).toHaveLength(Math.min(old.length, share));
        }
      }
    });
    fc.assert(holds, { seed: 4, numRuns: 30 });
  });
});
