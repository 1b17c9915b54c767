/** Checks what someone asks to look at, the same on one machine and in a cluster. */
import { ContraflowError } from '../../base/errors.js';
import { named } from '../../workflow/named.js';
import type { Plan } from '../../workflow/plan.js';
import { topologyOf } from '../../workflow/topology.js';
import { MAIN_OUTPUT } from '../engine/outcome.js';
import type { KeyState, LetterInspection, StoredDeadLetter, TappedRecord } from './inspection-types.js';
import type { Watcher } from './watchers.js';

export function tapWatcher(
  plan: Plan,
  target: string,
  listener: (records: TappedRecord[], missed: number) => void,
): Watcher {
  const [name, ...rest] = target.split('.');
  const output = rest.join('.');
  // Readers of a source see the output of its last step.
  const nodes = Object.fromEntries([...topologyOf(plan).values()].map((node) => [node.name, node]));
  const { sideOutputs, kind } = named('node', name, nodes);
  if (output !== MAIN_OUTPUT && !sideOutputs.includes(output)) {
    const hint =
      kind === 'service'
        ? `What it diverts there is among the dead letters, with the reason "${output}".`
        : 'Only services have side outputs.';
    throw new ContraflowError('NOT_FOUND', { message: `nothing reads ${target}`, hint });
  }
  return {
    outlet({ topology }) {
      const node = [...topology.values()].findLast((candidate) => candidate.name === name);
      return node && { node: node.id, output };
    },
    listener(batch, missed) {
      const records = batch.values.map((value, row) => ({ id: batch.id(row), time: batch.time(row), value }));
      listener(records, missed);
    },
  };
}

/** Gives its id. */
export function keyedService(plan: Plan, service: string): number {
  if (named('service', service, plan.deployments).keyed) return plan.ids[service];
  throw new ContraflowError('BAD_REQUEST', `the service "${service}" has no key, so it keeps no state`);
}

export function stateFound(state: KeyState): KeyState {
  if (Object.keys(state.states).length > 0) return state;
  throw new ContraflowError('NOT_FOUND', `the service "${state.service}" keeps no state for the key "${state.key}"`);
}

/** Retried or not. `number` is as it was typed. */
export async function oneLetter(letters: LetterInspection, number: string): Promise<StoredDeadLetter> {
  const filter = { numbers: [Number(number)], includeRetried: true };
  const found = /^\d+$/.test(number) ? await letters.deadLetters(filter) : undefined;
  if (!found?.letters.length) throw new ContraflowError('NOT_FOUND', `no dead letter has the number ${number}`);
  return found.letters[0];
}
