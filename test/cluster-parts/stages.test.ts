import { describe, expect, it } from 'vitest';
import { groupOf } from '../../src/base/key-groups.js';
import { assignmentOf, cutIntoStages, keyedPool, refuseReroutedSinks, tasksOf } from '../../src/cluster/stages.js';
import { Batch } from '../../src/runtime/engine/batch.js';
import { Program } from '../../src/runtime/engine/program.js';
import { Router } from '../../src/runtime/executor/routing.js';
import { planOf } from './support.js';

const plan = planOf({
  services: {
    clean: { from: ['in'], site: 'edge' },
    trim: { from: ['clean'], site: 'edge' },
    round: { from: ['trim'] },
    keyedTrips: { from: ['round'] },
    label: { from: ['keyedTrips'] },
    slowLookup: { from: ['label'] },
    both: { from: ['label', 'slowLookup'] },
    pooled: { from: ['both'], replicas: 2 },
  },
  sinks: { out: { from: ['pooled'], type: 'stdout' } },
});
const stages = cutIntoStages(plan, 3);

describe('stages', () => {
  it('start where the site, the key or the spread may change, and at a join or a sink', () => {
    const nameOf = (id: number) => stages.get(id)?.members[0].name;
    expect(
      [...stages.values()].map(({ zone, members, upstream, partitions, table }) => [
        zone,
        members.map(({ name }) => name).join(' '),
        upstream.map(nameOf).join(' '),
        partitions.length,
        table !== undefined,
      ]),
    ).toEqual([
      ['edge', 'clean trim', '', 3, false],
      ['_any', 'round', 'clean', 3, false],
      ['_any', 'keyedTrips label', 'round', 3, true],
      ['_any', 'slowLookup', 'keyedTrips', 3, false],
      ['_any', 'both', 'keyedTrips slowLookup', 3, false],
      ['_any', 'pooled', 'both', 3, false],
      ['_any', 'out', 'pooled', 1, false],
    ]);
    expect(tasksOf(stages.values())).toEqual(['edge.0', 'edge.1', 'edge.2', '_any.0', '_any.1', '_any.2']);
  });

  it("refuse a sink that moves onto or off the cluster's Kafka under its old name", () => {
    const [file, direct] = [
      { type: 'file', path: 'out' },
      { type: 'kafka', topic: 'out' },
    ];
    const change = (before: object, after: object, name = 'out') => {
      const first = planOf({ sinks: { out: { from: ['in'], ...before } } });
      return () => refuseReroutedSinks(first, planOf({ sinks: { [name]: { from: ['in'], ...after } } }, first));
    };
    expect(change(file, direct)).toThrow('"out" cannot move onto');
    expect(change(direct, file)).toThrow('"out" cannot move off');
    expect(change(file, direct, 'renamed')).not.toThrow();
    expect(change(direct, { ...direct, topic: 'other' })).not.toThrow();
  });
});

describe('the router', () => {
  const definition = { key: (vehicle) => vehicle, pipeline: (all$) => all$ };
  const newRouter = () =>
    new Router(assignmentOf(stages), () => new Program('trips', { definition, locate: () => undefined }, {}));
  const route = (router: Router, to: string, values: string[]) => {
    const batch = new Batch();
    for (const [seq, value] of values.entries()) batch.step(seq).push(value, 0);
    return router.split({ to: plan.ids[to], input: 'in' }, batch).map((part, at) => [at, part.values] as const);
  };
  const vehicles = Array.from({ length: 50 }, (_, at) => `bus-${at}`);

  it("sends a key to its group's partition, in order", () => {
    const expected = [0, 1, 2].map((at) => [at, vehicles.filter((vehicle) => groupOf(vehicle) % 3 === at)]);
    expect(route(newRouter(), 'keyedTrips', vehicles)).toEqual(expected);
  });

  it('spreads stateless work evenly, however it is batched', () => {
    const router = newRouter();
    const loads = [0, 0, 0];
    for (const size of [1, 1, 0, 2, 7, 1, 4, 50, 2]) {
      const parts = route(router, 'slowLookup', vehicles.slice(0, size));
      const runs = parts.map(([, values]) => values).sort(([a], [b]) => vehicles.indexOf(a) - vehicles.indexOf(b));
      expect(runs.flat()).toEqual(vehicles.slice(0, size));
      for (const [at, values] of parts) loads[at] += values.length;
      expect(Math.max(...loads) - Math.min(...loads)).toBeLessThanOrEqual(1);
    }
  });

  it("keeps a key group on its partition whatever a task's replicas", () => {
    for (const replicas of [1, 2, 5]) {
      const pool = keyedPool(3, replicas);
      expect(pool.groups?.map((replica) => pool.replicas[replica])).toEqual(
        Array.from({ length: 128 }, (_, at) => at % 3),
      );
      expect(new Set(pool.groups).size).toBe(3 * replicas);
    }
  });
});
