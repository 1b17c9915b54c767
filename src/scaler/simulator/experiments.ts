/** The experiments that have a name: the papers' own, and traces of load. */

import type { Model, Site } from '../../workflow/scheduler-contract.js';
import type { ObjectiveSpec } from '../../workflow/spec.js';
import { replicaSite } from '../capacity.js';
import { drainSecondsFor } from '../live/load.js';
import { seeded } from '../random.js';
import { CHANGE_KINDS, CHANGES, type Change, type ChangeKind, scaled } from './changes.js';
import type { Experiment } from './compare.js';
import type { Arrivals } from './dataflow.js';
import type { Load, SimulatedWorkflow } from './simulate.js';

export interface Subject {
  name: string;
  model: Model;
  /** A running workflow's own. */
  objective?: ObjectiveSpec;
}

export const DEFAULT_OBJECTIVE: ObjectiveSpec = { lag: 2000 };
/** Above this many records a second, single tasks cost much time and tell little. */
const MOST_TASKS = 500;
const SECONDS = 180;

export function arrivalsFor(models: Model[]): Arrivals {
  const rate = models.flatMap(({ services }) => services).reduce((sum, service) => sum + service.rate, 0);
  return models.every(({ noisy }) => noisy) && rate <= MOST_TASKS ? 'random' : 'fluid';
}

function site(name: string, bootSeconds: number, more: Partial<Site> = {}): Site {
  return { ...replicaSite(name, { boot: 1000 * bootSeconds }), ...more };
}

/** One source and one stateless service, as the live runtime would measure them. */
export function taskModel(taskMs: number, rate: number, sites: Site[], objective = DEFAULT_OBJECTIVE): Model {
  const limits = { concurrency: 1, min: 1, max: Infinity, backlog: 0, throughput: rate };
  const from = [{ node: 'tasks', share: 1 }];
  return {
    at: 0,
    sites,
    sources: [{ name: 'tasks', rate, site: sites[0].name, unitMB: 0.001 }],
    services: [{ name: 'work', from, mi: taskMs, gamma: 1, unitMB: 0.001, rate, ...limits }],
    policy: 'burst',
    drainSeconds: drainSecondsFor(objective),
    wholeUnits: false,
    noisy: true,
    federated: sites.length > 1,
  };
}

function alone(
  { name, model, objective = DEFAULT_OBJECTIVE }: Subject,
  more: Partial<SimulatedWorkflow> = {},
): SimulatedWorkflow[] {
  return [{ name, model, priority: 1, objective, ...more }];
}

export function steady(subject: Subject): Experiment {
  const scenario = { seconds: SECONDS, arrivals: arrivalsFor([subject.model]), workflows: alone(subject) };
  return { name: 'steady', subject: subject.name, description: 'Nothing changes.', scenario: () => scenario };
}

export function changeExperiment(kind: ChangeKind, subject: Subject): Experiment {
  const scenario: Experiment['scenario'] = (seed) => {
    const random = seeded(seed);
    const changes: Change[] = [];
    for (const second of [5, 15]) {
      changes.push({ second, ...CHANGES[kind].make(changes.at(-1)?.model ?? subject.model, random) });
    }
    return { seconds: SECONDS, arrivals: arrivalsFor([subject.model]), workflows: alone(subject, { changes }) };
  };
  return { name: kind, subject: subject.name, description: `At 5 s and at 15 s, ${CHANGES[kind].what}.`, scenario };
}

const pairs = (...numbers: number[]): Load => numbers.flatMap((at, i) => (i % 2 ? [] : [[at, numbers[i + 1]]])) as Load;
/** Each hour's traffic from midnight, with a morning and an evening peak. */
const DAY = [
  0, 0, 0, 0, 0, 0.1, 0.4, 0.85, 1, 0.65, 0.5, 0.5, 0.55, 0.55, 0.55, 0.65, 0.85, 1, 0.75, 0.5, 0.3, 0.2, 0.1,
];

/** From 0, the base rate, to 1, the peak. */
const TRACES = {
  step: { what: 'at 30 s, and back at 120 s', seconds: 240, shape: pairs(30, 0, 30, 1, 120, 1, 120, 0) },
  ramp: { what: 'over 90 s, and back as slowly', seconds: 240, shape: pairs(20, 0, 110, 1, 130, 1, 220, 0) },
  spike: { what: 'for 5 s, at 30 s', seconds: 120, shape: pairs(30, 0, 30, 1, 35, 1, 35, 0) },
  daily: {
    what: 'in two rush hours of a day whose hours last 30 s',
    seconds: 720,
    shape: [...DAY, 0].map((height, hour) => [hour * 30, height]) as Load,
  },
};
export type TraceName = keyof typeof TRACES;
export const TRACE_NAMES = Object.keys(TRACES) as TraceName[];

/** With no subject: a 50 ms task, from 10 to 130 a second, times `scale`. */
export function trace(name: TraceName, subject?: Subject, scale = 1): Experiment {
  const { what, seconds, shape } = TRACES[name];
  const peak = subject ? 3 : 13;
  const task = subject ?? { name: '50 ms task', model: taskModel(50, 10 * scale, [site('local', 1)]) };
  const load: Load = shape.map(([second, height]) => [second, 1 + height * (peak - 1)]);
  const scenario = { seconds, arrivals: arrivalsFor([scaled(task.model, peak)]), workflows: alone(task, { load }) };
  const description = `The rate goes to ${peak} times its base ${what}.`;
  return { name, subject: task.name, description, scenario: () => scenario };
}

/** The experiment of Tolosana-Calasanz et al. Boot times, links and the objective are not theirs. */
export function federation(remote: boolean, scale = 1): Experiment {
  const far = { latencyMs: 50, megabytesPerSecond: 10 };
  const others = [site('remote-a', 2, { slots: 3, ...far }), site('remote-b', 2, { slots: 7, ...far })];
  const objective = { lag: 8000 };
  const model = taskModel(4000, scale / 1.5, [site('local', 0, { slots: 6 }), ...(remote ? others : [])], objective);
  const worker = { site: 'local', offer: 'replica' };
  const stream = { model, priority: 1, objective, start: { work: [worker, worker] } };
  const load = pairs(30, 1, 30, 1.5 / 0.7, 60, 1.5 / 0.7, 60, 1.5 / 3);
  const workflows = [
    { name: 'stream-0', ...stream, load },
    { name: 'stream-1', ...stream },
  ];
  return {
    name: remote ? 'federation-remote' : 'federation-local',
    description: `Two streams of 4 s tasks share 6 local workers${remote ? ' and remote sites of 3 and 7' : ''}.`,
    scenario: () => ({ seconds: 120, arrivals: 'even', workflows }),
  };
}

/** A name that stands for several. */
export const GROUPS: Record<string, string[]> = {
  changes: CHANGE_KINDS,
  traces: TRACE_NAMES,
  federation: ['federation-local', 'federation-remote'],
};
export const SCENARIO_NAMES: string[] = ['steady', ...Object.entries(GROUPS).flat(2)];
