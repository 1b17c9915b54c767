/** Reads a scenario file, and makes an experiment of it once its workflows' models are loaded. */
import type { z } from 'zod';
import { ContraflowError } from '../../base/errors.js';
import { WorkflowDocument } from '../../workflow/document.js';
import { isRecord } from '../../workflow/field-reader.js';
import type { PathProblem } from '../../workflow/graph.js';
import { objective } from '../../workflow/schema/scheduling.js';
import {
  amount,
  duration,
  list,
  mapping,
  oneOf,
  picked,
  positive,
  problemOfIssue,
  text,
} from '../../workflow/schema/values.js';
import { suggestOrList } from '../../workflow/suggest.js';
import { seeded } from '../random.js';
import type { Experiment } from './compare.js';
import { arrivalsFor, CHANGE_KINDS, CHANGES, DEFAULT_OBJECTIVE, multiplied, type Subject } from './experiments.js';
import { type Change, type Load, type SimulatedWorkflow, scaled } from './simulate.js';

const second = duration('1d').transform((milliseconds) => Math.round(milliseconds / 1000));

const drawnChange = mapping({ at: second, kind: oneOf(CHANGE_KINDS) });
const statedChange = mapping(
  { at: second, service: text('the name of a service'), cost: positive().optional(), output: amount.optional() },
  (given, refuse) => {
    if (!given.cost && !given.output) refuse('changes nothing', 'Give it "cost" or "output", such as cost: 2.');
  },
);
type WrittenChange = z.output<typeof drawnChange> | z.output<typeof statedChange>;

const workflow = mapping({
  name: text().optional(),
  problem: text('the path of a problem file').optional(),
  priority: positive().default(1),
  objective: objective.optional(),
  load: list(mapping({ at: second, times: amount })).default([]),
  changes: list(picked<WrittenChange>((it) => (isRecord(it) && 'kind' in it ? drawnChange : statedChange))).default([]),
});
const schema = mapping({
  description: text().default(''),
  duration: second,
  arrivals: oneOf(['fluid', 'even', 'random']).optional(),
  workflows: list(workflow),
});
type Written = z.output<typeof schema>;

interface ScenarioFile {
  /** Each workflow's problem file as written; undefined for the model that the command line names. */
  problems: (string | undefined)[];
  experiment(name: string, subjects: Subject[]): Experiment;
}

/** Throws WORKFLOW_INVALID with all that is wrong. */
export function parseScenario(content: string, file: string): ScenarioFile {
  const document = new WorkflowDocument(content, file, {});
  const refusal = (problems: PathProblem[]): ContraflowError =>
    new ContraflowError('WORKFLOW_INVALID', problems.map(document.placed));
  if (isRecord(document.data) && 'services' in document.data) {
    const hint = `Simulate a problem file with: contraflow simulate steady --problem FILE. Run a workflow file first, and leave --problem out.`;
    throw refusal([{ path: [], message: 'this describes services, so it is not a scenario', hint }]);
  }
  const { data: written, error } = schema.safeParse(document.data ?? {});
  const ofValues = (error?.issues ?? []).map((issue) => problemOfIssue(issue, 'a scenario'));
  const problems = [...document.problems, ...document.unreadable, ...ofValues, ...(written ? mistimed(written) : [])];
  if (!written || problems.length > 0) throw refusal(problems);

  const build = (subjects: Subject[], random: () => number): SimulatedWorkflow[] =>
    written.workflows.map(({ name, priority, load, changes, ...stated }, index) => {
      const { model } = subjects[index];
      const objective = stated.objective ?? subjects[index].objective ?? DEFAULT_OBJECTIVE;
      const made: Change[] = [];
      for (const [at, change] of changes.entries()) {
        const fail = (message: string, hint?: string): ContraflowError =>
          refusal([{ path: ['workflows', index, 'changes', at], message, hint }]);
        made.push(...changesOf(change, made.at(-1)?.model ?? model, random, fail));
      }
      const points: Load = load.map(({ at, times }) => [at, times]);
      const title = name ?? (subjects.length > 1 ? `${subjects[index].name}-${index + 1}` : subjects[index].name);
      return { name: title, model, priority, objective, load: points, changes: made };
    });
  return {
    problems: written.workflows.map(({ problem }) => problem),
    experiment: (name, subjects) => ({
      name,
      description: written.description,
      scenario: (seed) => {
        const workflows = build(subjects, seeded(seed));
        const peaks = workflows.map(({ model, load = [] }) => scaled(model, Math.max(1, ...load.map(([, it]) => it))));
        return { seconds: written.duration, arrivals: written.arrivals ?? arrivalsFor(peaks), workflows };
      },
    }),
  };
}

function changesOf(
  change: WrittenChange,
  model: Subject['model'],
  random: () => number,
  fail: (message: string, hint?: string) => Error,
): Change[] {
  if ('kind' in change) return [{ second: change.at, ...CHANGES[change.kind].make(model, random) }];
  const { at: second, service, cost, output } = change;
  const names = model.services.map(({ name }) => name);
  if (!names.includes(service)) throw fail(`there is no service "${service}"`, suggestOrList(service, names));
  const made = cost === undefined ? [] : [{ second, ...multiplied(model, service, 'mi', cost) }];
  if (output === undefined) return made;
  return [...made, { second, ...multiplied(made[0]?.model ?? model, service, 'gamma', output) }];
}

function mistimed({ duration, workflows }: Written): PathProblem[] {
  if (duration < 1) return [{ path: ['duration'], message: 'duration must be at least 1s' }];
  return workflows.flatMap((workflow, index) =>
    (['load', 'changes'] as const).flatMap((key) =>
      workflow[key].flatMap(({ at }, place): PathProblem[] => {
        const path = ['workflows', index, key, place];
        if (at < (workflow[key][place - 1]?.at ?? 0)) {
          return [{ path, message: `${at}s is before the entry above it`, hint: 'List them in order of time.' }];
        }
        const late = key === 'changes' && at >= duration;
        return late ? [{ path, message: `${at}s is not before the end, at ${duration}s` }] : [];
      }),
    ),
  );
}
