import * as stock from 'rxjs';
import { TestScheduler } from 'rxjs/testing';
import { defineService, keyedProcess } from '../../src/index.js';
import { rxjs } from '../../src/operators/rxjs/index.js';
import { testService } from '../../src/testing/index.js';

/** The `rxjs` that a compiled service is given. */
export const rx = rxjs as typeof stock;

export type Pipeline = (rx: typeof stock, values$: stock.Observable<number>) => stock.Observable<unknown>;
export interface Input {
  key: string;
  time: number;
  value: number;
}

/** A subscription that is still busy this long after the end of its input never ends. */
const AFTERMATH_MS = 2000;

/** What RxJS itself gives for one key: [time, value] pairs, up to an uncaught error. */
export function expectedFor(pipeline: Pipeline, inputs: Input[], endsAt: number) {
  const result = { outputs: [] as [number, unknown][], failedAt: Infinity, isEndless: false };
  const scheduler = new TestScheduler(() => {});
  const play = () => {
    const values$ = new stock.Subject<number>();
    const subscription = new stock.Subscription();
    const begin = () =>
      pipeline(stock, values$).subscribe({
        next: (value) => result.outputs.push([scheduler.now(), value]),
        error: () => {
          result.failedAt = scheduler.now();
        },
      });
    scheduler.schedule(() => subscription.add(begin()), inputs[0].time);
    for (const { time, value } of inputs) scheduler.schedule(() => values$.next(value), time);
    scheduler.schedule(() => values$.complete(), endsAt);
    scheduler.schedule(() => {
      result.isEndless = scheduler.actions.length > 0;
      subscription.unsubscribe();
      // What `shareReplay` keeps running would never stop.
      scheduler.actions.length = 0;
    }, endsAt + AFTERMATH_MS);
  };
  try {
    scheduler.run(play);
  } catch (error) {
    // The TestScheduler loses count if one timer cancels another of the same time that it had set out to run.
    if (error.message === 'Expected a due immediate or interval') return undefined;
    throw error;
  }
  return result;
}

export function serviceOf(pipeline: Pipeline) {
  return defineService({
    key: (input: Input) => input.key,
    pipeline: (inputs$) =>
      pipeline(rx, inputs$.pipe(rx.map(({ value }) => value))).pipe(
        keyedProcess<unknown, never, { key: string; output: [number, unknown] }>('label', {
          onRecord: (value, context) => context.emit({ key: context.key, output: [context.time, value] }),
        }),
      ),
  });
}

/** Runs the inputs through the engine. `disturb` may move the clock or rebuild the state before each of them. */
export async function actualFor(pipeline: Pipeline, inputs: Input[], endsAt: number, disturb) {
  const service = serviceOf(pipeline);
  const driver = testService(service);
  for (const input of inputs) {
    await disturb(driver, service, input.time);
    await driver.send(input);
  }
  await disturb(driver, service, endsAt);
  await driver.advanceTo(endsAt - 1);
  await driver.end();
  return driver;
}
