import { keyedProcess } from '../../operators/keyed-process.js';
import { defineService, type ServiceDefinition } from '../../operators/service.js';
import { fieldReader } from '../../workflow/field-reader.js';

// A clock that leaps further than this at one tick was stopped, and the broker may be about to redeliver.
const LEAP_MS = 10_000;

/** A source's `dedupe` setting: a keyed step that passes each combination of these fields once. */
export function dedupeStep(fields: string[], rememberMs: number): ServiceDefinition {
  const readers = fields.map((field) => fieldReader(field));
  const identify = (record: unknown, index: number): unknown => {
    const value = readers[index](record);
    if (value === undefined) throw new Error(`the record has no "${fields[index]}", which the source's dedupe needs`);
    return value;
  };
  return defineService({
    key: (record) => JSON.stringify(fields.map((_, index) => identify(record, index))),
    pipeline: (records$) =>
      records$.pipe(
        keyedProcess<unknown, 'seen' | 'reprieved', unknown>('seen', {
          onRecord(record, context) {
            if (context.state) return context.skip('duplicate');
            context.state = 'seen';
            context.setTimer(Math.max(context.time, context.horizon) + rememberMs);
            context.emit(record);
          },
          onTimer(context) {
            const reprieve = context.state === 'seen' && !context.ended && context.horizon - context.time > LEAP_MS;
            context.state = reprieve ? 'reprieved' : undefined;
            if (reprieve) context.setTimer(context.horizon + rememberMs);
          },
        }),
      ),
  });
}
