/** The real clock and engine on a made-up wall clock, so that minutes of a fleet's feed take a moment. */
import '../../src/app/connectors.js';
import { defineService } from 'contraflow';
import type { OperatorFunction } from 'rxjs';
import { codecs } from '../../src/app/codecs.js';
import { Batch } from '../../src/runtime/engine/batch.js';
import { Decoders, decodeEntries, eventTimesOf } from '../../src/runtime/engine/decode.js';
import type { Outcome } from '../../src/runtime/engine/outcome.js';
import { Program } from '../../src/runtime/engine/program.js';
import { Runner } from '../../src/runtime/engine/runner.js';
import { Clock } from '../../src/runtime/time/clock.js';
import { ByteWriter } from '../../src/storage/byte-writer.js';
import { EntryKind, writeEntry } from '../../src/storage/entries.js';
import { topologyOf } from '../../src/workflow/topology.js';
import { planOf } from '../cluster-parts/support.js';

export type Fix = { vehicle: string; time: number };
export const NOON = Date.UTC(2026, 0, 5, 12);
export const HTTP = { type: 'http', time: 'time' };
export const BROKER = { type: 'mqtt', url: 'mqtt://127.0.0.1', topic: 'fleet', time: 'time' };
export const FILE = { type: 'file', path: 'in.ndjson', time: 'time' };
export const fleet = (size: number) => Array.from({ length: size }, (_, n) => `v${n}`);

/** Every operator reads all the sources, whose settings are the defaults. */
export function feed(operators: Record<string, OperatorFunction<never, unknown>>, sources: object = { in: HTTP }) {
  const from = Object.keys(sources);
  const plan = planOf({ sources, services: { keyed: { from } }, sinks: { out: { from: ['keyed'], type: 'stdout' } } });
  const topology = topologyOf(plan);
  const node = { id: plan.ids.keyed, depth: 1, sideOutputs: [] };
  const decoders = new Decoders(plan, codecs);
  const runners = Object.entries(operators).map(([name, operator]) => {
    const definition = defineService({ key: (fix: Fix) => fix.vehicle, pipeline: (fixes$) => fixes$.pipe(operator) });
    return [name, new Runner(new Program(name, { definition, locate: () => undefined }, {}, []), () => {})] as const;
  });
  let clock = new Clock();
  clock.follow(plan, topology);
  let seq = 1;
  const heardAt = Object.fromEntries(from.map((name) => [name, NOON]));

  const keep = ({ letters }: Outcome) => rig.letters.push(...letters.map(([, json]) => JSON.parse(json).reason));
  function run(input: Batch, tick?: Parameters<Clock['advance']>[0]) {
    const time = clock.now()[node.id];
    const next = tick && { seq: seq++, time: clock.advance(tick)[node.id] };
    for (const [name, runner] of runners) {
      const done = (outcome: Outcome) => {
        rig.output[name].push(...outcome.output().values);
        keep(outcome);
      };
      runner.submit({
        node,
        input,
        time,
        tick: next,
        done,
      });
    }
  }

  const rig = {
    /** The true time, and how far the gateway's clock is from it. */
    now: NOON,
    skew: 0,
    /** The sources that know that they have no link. */
    down: new Set<string>(),
    output: Object.fromEntries(runners.map(([name]) => [name, []])) as Record<string, Record<string, never>[]>,
    letters: [] as string[],
    sent: [] as Fix[],
    send(fixes: Fix[], source = 'in') {
      const entries = new ByteWriter();
      for (const fix of fixes) {
        writeEntry(entries, EntryKind.message, plan.ids[source], { payload: JSON.stringify(fix) }, rig.now + rig.skew);
        rig.sent.push(fix);
      }
      const refused = clock.observe(eventTimesOf(decodeEntries(entries.bytes(), seq, decoders)));
      const { outcome } = decodeEntries(entries.bytes(), seq, decoders, undefined, new Set(refused)).get(
        plan.ids[source],
      );
      seq += fixes.length;
      heardAt[source] = rig.now;
      keep(outcome);
      run(outcome.output().named(source));
    },
    tick(activity?: 'ended') {
      const told = from.map((name) => {
        const down = rig.down.has(name);
        const silent = rig.now - heardAt[name] >= plan.spec.sources[name].idleTimeout && sources[name].type !== 'file';
        const state = {
          activity: activity ?? (silent ? (down ? 'offline' : 'idle') : 'active'),
          ...(down && { unlinked: true }),
        };
        return [plan.ids[name], state];
      });
      run(new Batch(), { wall: rig.now + rig.skew, sources: Object.fromEntries(told) });
    },
    /** In each second, these vehicles report once, and then the clock ticks. */
    drive(seconds: number, vehicles: string[], also?: (second: number) => void) {
      for (let second = 0; second < seconds; second++) {
        rig.now += 1000;
        if (vehicles.length > 0) rig.send(vehicles.map((vehicle) => ({ vehicle, time: rig.now - 100 })));
        also?.(second);
        rig.tick();
      }
    },
    /** What the vehicles would have reported over the last seconds, in order of time. */
    backlog: (seconds: number, vehicles: string[]): Fix[] =>
      Array.from({ length: seconds }, (_, at) => rig.now - (seconds - 1 - at) * 1000 - 100).flatMap((time) =>
        vehicles.map((vehicle) => ({ vehicle, time })),
      ),
    /** The clock goes through JSON, as it does in a checkpoint. */
    restart(seconds: number) {
      clock = new Clock(JSON.parse(JSON.stringify(clock.snapshot())));
      clock.follow(plan, topology);
      rig.now += seconds * 1000;
      for (const name of from) heardAt[name] = rig.now;
      rig.down = new Set(from);
      rig.tick();
      rig.down.clear();
    },
    time: () => clock.now()[node.id],
  };
  return rig;
}

/** How many fixes each vehicle has in each window, worked out plainly. */
export function countsOf(fixes: Fix[], size: number) {
  const counts: Record<string, number> = {};
  for (const { vehicle, time } of fixes) {
    const id = `${vehicle}@${Math.floor(time / size) * size}`;
    counts[id] = (counts[id] ?? 0) + 1;
  }
  return counts;
}

/** The last result of each window. */
export const lastResults = (results: Record<string, unknown>[]) =>
  Object.fromEntries(results.map(({ key, start, value }) => [`${key}@${start}`, value]));
