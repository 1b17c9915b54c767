import type { OperatorFunction } from 'rxjs';
import type { Duration } from '../../base/quantities.js';
import { DEFAULT_IDLE_MS, type Emitter, holding } from '../holding.js';
import { itemAt } from '../list.js';
import { Settings } from '../settings.js';

/**
 * Reports when a condition has held for a time, and when it is over, by the times of each key's own records.
 *
 * @example
 * readings$.pipe(sustained('hot', { enter: (reading) => reading.celsius > 105, for: '30s' }));
 */
export function sustained<In>(name: string, options: SustainedOptions<In>): OperatorFunction<In, SustainedEvent<In>> {
  const settings = new Settings('sustained', name);
  const { enter, exit = (record: In): boolean => !enter(record) } = options;
  settings.callback('enter', enter);
  settings.callback('exit', exit);
  const holdFor = settings.duration('for', options.for);
  const clearAfter = settings.duration('clearAfter', options.clearAfter ?? 0);
  const maxGap = settings.duration('maxGap', options.maxGap ?? '1h', 1);

  function advance(run: Run<In> | undefined, record: In, emitter: Emitter<SustainedEvent<In>>): Run<In> {
    const { key, time } = emitter;
    const since = run?.since ?? time;
    if (run?.ending) {
      const exiting = exit(record);
      const ending = exiting && run.ending.exiting ? run.ending : { record, time, exiting };
      if (!exiting || time - ending.time < clearAfter) return { last: time, since, ending };
      emitter.emit({ key, phase: 'end', since, time: ending.time, record: ending.record, cause: 'exit' });
    } else if (enter(record)) {
      if (time - since < holdFor) return { last: time, since, ending: undefined };
      emitter.emit({ key, phase: 'start', since, time, record });
      return { last: time, since, ending: { record, time, exiting: false } };
    }
    return { last: time, since: undefined, ending: undefined };
  }

  return holding<In, Run<In>, SustainedEvent<In>>(name, 'key', DEFAULT_IDLE_MS, {
    due: (run) => run.last + maxGap,
    add: (runs, record, clock, emitter) =>
      emitter.time <= clock ? undefined : [advance(itemAt(runs, 0), record, emitter)],
    release({ last, since = last, ending }, emitter, atEnd) {
      if (!ending) return;
      const cause = atEnd ? 'endOfInput' : 'gap';
      emitter.emit({ key: emitter.key, phase: 'end', since, time: ending.time, record: ending.record, cause }, last);
    },
  });
}

export interface SustainedOptions<In> {
  enter(record: In): boolean;
  /** Left out: whenever `enter` is false. */
  exit?(record: In): boolean;
  /** How long `enter` must hold before an episode starts. */
  for: Duration;
  /** How long `exit` must hold before it ends. Default 0. */
  clearAfter?: Duration;
  /** A longer pause between records ends an episode, or the wait for one. Default `1h`. */
  maxGap?: Duration;
}

export interface SustainedEvent<In> {
  key: string;
  phase: 'start' | 'end';
  /** When `enter` began to hold. */
  since: number;
  /** The time of `record`. */
  time: number;
  /** For a start, the one that confirmed it. For an end, the first of those that met `exit`, or else the last seen. */
  record: In;
  /** Why it ended. */
  cause?: 'exit' | 'gap' | 'endOfInput';
}

interface Run<In> {
  last: number;
  since: number | undefined;
  /** Where the episode would end as things stand. Undefined: none has started. */
  ending: { record: In; time: number; exiting: boolean } | undefined;
}
