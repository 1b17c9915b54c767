/** The built-in service `alert`: a start and an end for each time that a condition holds for a vehicle. */

import { type SustainedEvent, sustained } from '../../operators/episodes.js';
import { reorder } from '../../operators/sequences.js';
import { type ParamsOf, param } from '../../operators/service.js';
import { isRecord } from '../../workflow/field-reader.js';
import { call, textOf } from '../expression.js';
import type { Alert } from '../query.js';
import { type Environment, evaluator, tester } from './evaluate.js';
import type { Stream } from './stream.js';

export const ALERT_PARAMS = {
  when: param.required(param.text()),
  until: param.text(),
  by: param.text('vehicle'),
  for: param.duration(0),
  clearAfter: param.duration(0),
  maxGap: param.duration('1h', { min: '1s' }),
  reorder: param.duration('5s'),
};

/** Whether the condition held is decided as a record comes, so that a wrong value fails that record. */
interface Judged {
  record: unknown;
  enters: boolean;
  exits: boolean;
}

export function alerting(
  rows: Stream,
  step: Alert,
  environment: Environment,
  params: ParamsOf<typeof ALERT_PARAMS>,
): Stream {
  const [isMet, isOver] = [step.when, step.until].map((condition) => tester(condition, environment));
  const isUnknown = tester(call('IS NULL', [step.when]), environment);
  const [key] = step.keys;
  const keyOf = evaluator(key, environment);
  const keyName = key.kind === 'field' ? (key.path.at(-1) as string) : 'key';

  function eventOf({ phase, since, time, cause, record: { record } }: SustainedEvent<Judged>): unknown {
    const own = {
      type: `alert-${phase}`,
      [keyName]: keyOf(record),
      time,
      start: since,
      durationS: (time - since) / 1000,
      ...(cause && { cause }),
    };
    return { ...own, ...(isRecord(record) ? record : { value: record }), ...own };
  }

  return rows
    .staged((next) => (record, turn) => {
      if (keyOf(record) === null)
        throw new TypeError(`the record has no ${textOf(key)}; name what tells vehicles apart in the param "by"`);
      const judged: Judged = { record, enters: isMet(record), exits: isOver(record) };
      // A message without the sensor says nothing about it.
      if (!judged.exits && isUnknown(record)) turn.skip('no reading');
      else next(judged, turn);
    })
    .through(reorder(`${step.name} ORDER`, { delay: params.reorder, clock: 'key' }))
    .through(
      sustained(step.name, { ...params, enter: (row) => (row as Judged).enters, exit: (row) => (row as Judged).exits }),
    )
    .staged((next) => (event, turn) => next(eventOf(event as SustainedEvent<Judged>), turn));
}
