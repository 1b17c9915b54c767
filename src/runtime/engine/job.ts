import { messageOf } from '../../errors.js';
import type { Batch } from './batch.js';
import type { DeadLetter } from './dead-letter.js';
import { hash52 } from './key-groups.js';
import { count, MAIN_OUTPUT, Outcome } from './outcome.js';
import { hopBase, type PathNode, pathId, timerMark } from './path.js';
import { MigrationError, type Program } from './program.js';
import type { Firing, Turn } from './turn.js';

export interface JobNode extends PathNode {
  /** The side outputs that something reads. Values for any other become dead letters. */
  sideOutputs: string[];
}

/** A keyed service's share of an epoch, or a chunk of a stateless one's. */
export interface Job {
  node: JobNode;
  input: Batch;
  watermark: number;
  /** The tick that ends the epoch. */
  tick?: { seq: number; watermark: number };
  /** No later job starts until this one is done, so `done` sees the state exactly as this job left it. */
  exclusive?: boolean;
  done(outcome: Outcome): void;
}

// Timers of one key take consecutive ranges of emission indexes.
const EMISSIONS_PER_TIMER = 2 ** 24;

/** Lays the committed turns' output out in path order. */
export function collectOutcome(job: Job, program: Program, records: Turn[], timers: Turn[]): Outcome {
  const outcome = new Outcome();
  const { input, node } = job;
  const hop = hopBase(node);
  let row = 0;
  const afterRecord: PathWriter = {
    write: (output, index) => output.follow(input, row).step(hop + index),
    id: (index) => `${input.id(row)}-${node.id}.${index}`,
  };
  for (const turn of records) {
    row = turn.row;
    collect(turn, afterRecord);
  }

  const fired = timers.map((turn) => ({ turn, firing: turn.firing as Firing, hash: hash52(turn.key) }));
  fired.sort((a, b) => a.firing.orderTime - b.firing.orderTime || a.hash - b.hash || a.firing.index - b.firing.index);
  for (const { turn, firing, hash } of fired) {
    const path = (index: number): number[] => [
      job.tick?.seq ?? 0,
      timerMark(node),
      firing.orderTime,
      hash,
      firing.index * EMISSIONS_PER_TIMER + index,
    ];
    collect(turn, {
      write: (output, index) => path(index).reduce((batch, element) => batch.step(element), output),
      id: (index) => pathId(path(index)),
    });
  }
  outcome.tally.out = outcome.output().length;
  return outcome;

  function collect(turn: Turn, path: PathWriter): void {
    if (turn.failure) outcome.reject(failureLetter(turn, turn.failure.error, path.id(0), program));
    let index = 0;
    for (const { name, kind, value, time } of turn.emissions ?? []) {
      if (kind === 'skip') count(outcome.tally.skipped, name);
      else if (name === MAIN_OUTPUT || node.sideOutputs.includes(name)) {
        path.write(outcome.output(name), index++).push(value, time);
      } else {
        const error = `the record is ${name}, and nothing reads ${program.name}.${name}`;
        outcome.reject({ ...letterOf(turn, path.id(index++), program), reason: name, error, time, record: value });
      }
    }
  }
}

interface PathWriter {
  write(output: Batch, emissionIndex: number): Batch;
  id(emissionIndex: number): string;
}

function letterOf(turn: Turn, id: string, program: Program): Omit<DeadLetter, 'reason' | 'error'> {
  const { name: node, version, keyed } = program;
  return { id, node, version, time: turn.startTime, input: turn.input, key: keyed ? turn.key : undefined };
}

function failureLetter(turn: Turn, error: unknown, id: string, program: Program): DeadLetter {
  const timedOut = error instanceof Error && error.name === 'TimeoutError';
  return {
    ...letterOf(turn, id, program),
    reason: error instanceof MigrationError ? 'migration' : timedOut ? 'timeout' : 'error',
    error: turn.firing ? `in a timer of '${turn.firing.state}': ${messageOf(error)}` : messageOf(error),
    place: program.locate(error),
    record: turn.value,
  };
}
