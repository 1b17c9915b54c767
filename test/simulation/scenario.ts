/** What one seed draws: a graph, a journal and a list of changes. The plain model says what must come of them. */

import '../../src/app/connectors.js';
import { expect } from 'vitest';
import { hash32 } from '../../src/base/key-groups.js';
import type { ServiceDefinition } from '../../src/index.js';
import { Program } from '../../src/runtime/engine/program.js';
import { Runner } from '../../src/runtime/engine/runner.js';
import { describeRunner, ModuleCache } from '../../src/runtime/modules/module-cache.js';
import type { LogWriter } from '../../src/storage/contracts.js';
import { EntryKind } from '../../src/storage/entries.js';
import type { OutputRecord } from '../../src/storage/output-records.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import type { Plan } from '../../src/workflow/plan.js';
import { nextPlan } from '../../src/workflow/plan-next.js';
import { KEYED, type Reading, STATELESS } from '../runtime/model/behaviours.js';
import { fileSource } from '../runtime/model/files.js';
import { seeded, workflowOf } from '../runtime/model/graphs.js';
import keyed from '../runtime/model/keyed.js';
import { type ModelGraph, type ModelService, NO_WATERMARK, SequentialEvaluation } from '../runtime/model/sequential.js';
import stateless from '../runtime/model/stateless.js';

const START = 1_700_000_000_000;
const LATENESS = 2000;

export type Random = (below: number) => number;
export type Entry = { source: string; reading: Reading & { ts: number } } | { ended: boolean };

export interface Revision {
  graph: ModelGraph;
  plan: Plan;
  /** The removed services whose timers fire first. */
  flushed: string[];
  flush: number[];
}

export interface Scenario {
  random: Random;
  entries: Entry[];
  revisions: Revision[];
}

/** What the sinks got, by name. */
export interface Result {
  outputs: Record<string, OutputRecord[]>;
  deadLetters: number;
  /** The first entry of each revision after the first. */
  switches: number[];
}

const [keyedModule, statelessModule] = ['keyed', 'stateless'];

export function drawScenario(
  seed: number,
  { changes = 4, messages = 60, kinds = [...STATELESS, ...KEYED] as string[], services = 1, branches = false } = {},
): Scenario {
  const random = seeded(hash32(`seed ${seed}`));
  const pick = <T>(among: readonly T[]) => among[random(among.length)];
  const some = (among: string[]) => [...new Set([pick(among), ...(random(3) === 0 ? [pick(among)] : [])])];
  let named = 0;
  const service = (from: string[]): ModelService => {
    const [kind, by] = [pick(kinds), pick(['vehicle', 'lane'])];
    return { name: `s${named++}`, from, kind, by, salt: random(50), delay: 1000 * (1 + random(20)) };
  };
  const namesBefore = ({ sources, services }: ModelGraph, at: number) => [
    ...sources,
    ...services.slice(0, at).map(({ name }) => name),
  ];

  const first: ModelGraph = { sources: pick([['a'], ['a', 'b']]), services: [], sinks: {} };
  for (let count = Math.max(services, 1 + random(4)); count > 0; count--)
    first.services.push(service(some(namesBefore(first, Infinity))));
  first.sinks = { all: first.services.map(({ name }) => name), some: some(namesBefore(first, Infinity)) };

  // Any service may be found slow, and any head may recover, at any change.
  const regroup = ({ services }: ModelGraph, before?: Revision) =>
    branches && {
      slow: services.flatMap(({ name }) => (random(3) === 0 ? name : [])),
      recovered: before?.plan.branches?.flatMap(({ heads }) => heads.filter(() => random(4) === 0)),
    };
  const revisions = [revise(undefined, first, false, regroup(first))];
  for (let count = random(changes + 1); count > 0; count--) {
    const graph = structuredClone(revisions[revisions.length - 1].graph);
    const at = random(graph.services.length);
    const { name, from } = graph.services[at];
    const change = pick(['deploy', 'insert', 'rewire', 'remove', 'remove']);
    if (change === 'insert') {
      graph.services.splice(at, 0, service(from));
      graph.services[at + 1].from = [graph.services[at].name];
    } else if (change === 'rewire') graph.services[at].from = some(namesBefore(graph, at));
    else if (change === 'remove' && graph.services.length > 1) {
      const bypass = (inputs: string[]) => [...new Set(inputs.flatMap((input) => (input === name ? from : input)))];
      graph.services.splice(at, 1);
      for (const reader of graph.services) reader.from = bypass(reader.from);
      graph.sinks.some = bypass(graph.sinks.some);
    } else graph.services[at].salt++;
    graph.sinks.all = graph.services.map((it) => it.name);
    revisions.push(revise(revisions.at(-1), graph, random(3) > 0, regroup(graph, revisions.at(-1))));
  }

  const entries: Entry[] = [];
  const sent: Record<string, number> = { a: 0, b: 0 };
  for (let count = messages / 2 + random(messages); count > 0; count--) {
    const source = pick(first.sources);
    const ts = START + 1000 * sent[source]++ + random(1500);
    entries.push({ source, reading: { vehicle: `v${random(7)}`, lane: random(3), n: random(1000), ts } });
    while (random(5) === 0) entries.push({ ended: false });
  }
  entries.push({ ended: false }, { ended: true });
  return { random, entries, revisions };
}

function revise(before: Revision | undefined, graph: ModelGraph, flushes: boolean, choices): Revision {
  const source = (name: string) => ({ ...fileSource(name), lateness: `${LATENESS}ms` });
  const written = JSON.parse(workflowOf(graph, source, [1]));
  // Fixed replicas would make each service a stage of its own in a cluster.
  for (const { name, salt } of graph.services) if (salt % 4 > 0) delete written.services[name].replicas;
  const { spec } = parseWorkflow(JSON.stringify(written), { file: '/simulation/workflow.json' });
  const each = <T>(value: (service: ModelService) => T) =>
    Object.fromEntries(graph.services.map((it) => [it.name, value(it)]));
  const bundles = each(({ kind }) => ((STATELESS as readonly string[]).includes(kind) ? statelessModule : keyedModule));
  const described = each(({ name }) =>
    describeRunner(new Runner(new Program(name, loaded(bundles[name]), spec.services[name].params), () => {})),
  );
  const plan = nextPlan(before?.plan, { spec, bundles }, described, choices || {});
  const gone = before && flushes ? before.graph.services.filter(({ name }) => !(name in plan.deployments)) : [];
  return {
    graph,
    plan,
    flushed: gone.map(({ name }) => name),
    flush: gone.map(({ name }) => before?.plan.ids[name] as number),
  };
}

function loaded(hash: string) {
  return { definition: (hash === keyedModule ? keyed : stateless) as ServiceDefinition, locate: () => undefined };
}

/** The model's services as they are imported here, in place of compiled bundles. */
export const importedModules = () => new ModuleCache((_bundle, hash) => loaded(hash));

export function appendEntry(log: Pick<LogWriter, 'append'>, entry: Entry, { plan, graph }: Revision) {
  if ('source' in entry)
    log.append(EntryKind.message, plan.ids[entry.source], { payload: JSON.stringify(entry.reading) });
  else {
    const sources = graph.sources.map((name) => [plan.ids[name], { activity: entry.ended ? 'ended' : 'active' }]);
    log.append(EntryKind.tick, 0, {
      payload: JSON.stringify({ wall: Date.now(), sources: Object.fromEntries(sources) }),
    });
  }
}

/** On one machine a flush goes with the last entry of its plan. In a cluster it is an epoch of its own, after it. */
export function expectAsModelled(
  { entries, revisions }: Scenario,
  result: Result,
  flushes: 'with the entry' | 'after it',
) {
  const model = new SequentialEvaluation(revisions[0].graph);
  const waiting = result.switches.map((seq, at) => ({ seq, ...revisions[at + 1] }));
  expect(waiting).toHaveLength(revisions.length - 1);
  const newest = Object.fromEntries(revisions[0].graph.sources.map((name) => [name, -Infinity]));
  for (const [at, entry] of entries.entries()) {
    for (; waiting[0]?.seq === at + 1; waiting.shift()) {
      if (flushes === 'after it') model.flush(waiting[0].flushed);
      model.switchTo(waiting[0].graph);
    }
    const flushed = flushes === 'with the entry' && waiting[0]?.seq === at + 2 ? waiting[0].flushed : [];
    if ('source' in entry) {
      newest[entry.source] = Math.max(newest[entry.source], entry.reading.ts);
      model.message(entry.source, entry.reading, entry.reading.ts);
      model.flush(flushed);
    } else {
      const markOf = (time: number) => (entry.ended ? Infinity : Math.max(NO_WATERMARK, time - LATENESS - 1));
      model.tick(Object.fromEntries(Object.entries(newest).map(([name, time]) => [name, markOf(time)])), flushed);
    }
  }
  for (const [sink, expected] of Object.entries(model.outputs)) {
    const records = result.outputs[sink];
    expect(
      records.map(({ payload }) => JSON.parse(payload.toString())),
      sink,
    ).toEqual(expected);
  }
  const ids = result.outputs.all.map(({ id }) => id);
  expect(new Set(ids).size, 'distinct ids').toBe(ids.length);
  expect(result.deadLetters, 'dead letters').toBe(model.deadLetters);
}
