import { defineService } from 'contraflow';
import { testService } from 'contraflow/testing';
import fc from 'fast-check';
import type { OperatorFunction } from 'rxjs';

export type Fix = { vehicle: string; time: number; id: number; level: number };
export const VEHICLES = ['a', 'b'];
export const RUNS = { seed: 3, numRuns: 120 };
export const fix = (time: number, level = 0, vehicle = 'a'): Fix => ({ vehicle, time, id: time, level });

const service = <Out>(operator: OperatorFunction<Fix, Out>, version = 1) =>
  defineService({ version, key: (record: Fix) => record.vehicle, pipeline: (fixes$) => fixes$.pipe(operator) });

export function drive<Out>(operator: OperatorFunction<Fix, Out>) {
  const driver = testService(service(operator), { sideOutputs: ['late'] });
  let version = 1;
  return Object.assign(driver, { swapTo: (next = operator) => driver.swap(service(next, ++version)) });
}

export interface Step {
  record: Fix;
  /** Where the fleet's clock stands as the record arrives. */
  watermark: number;
  upset: 'none' | 'restart' | 'swap';
}

/** Two vehicles' records, up to `disorder` ms out of order, crossing time zero, with a clock that moves in fits. */
export const scripts = (disorder: number) =>
  fc
    .array(
      fc.record({
        vehicle: fc.constantFrom(...VEHICLES),
        pause: fc.nat(8),
        behind: fc.nat(disorder),
        level: fc.nat(4),
        tick: fc.boolean(),
        upset: fc.constantFrom<Step['upset']>('none', 'none', 'none', 'restart', 'swap'),
      }),
      { maxLength: 40, size: 'max' },
    )
    .map((drawn): Step[] => {
      let now = -20;
      let watermark = -1000;
      return drawn.map(({ vehicle, pause, behind, level, tick, upset }, id) => {
        now += pause;
        if (tick) watermark = Math.max(watermark, now - 1 - Math.floor(disorder / 3));
        return { record: { vehicle, time: now - behind, id, level }, watermark, upset };
      });
    });

export async function play<Out>(
  operator: OperatorFunction<Fix, Out>,
  steps: Step[],
  afterTick = (_: Out[], __: number) => {},
) {
  const driver = drive(operator);
  for (const { record, watermark, upset } of steps) {
    await driver.advanceTo(watermark);
    afterTick(driver.output, watermark);
    if (upset === 'restart') driver.restart();
    if (upset === 'swap') driver.swapTo();
    await driver.send(record);
  }
  await driver.end();
  if (driver.deadLetters.length > 0) throw new Error(driver.deadLetters[0].error);
  return driver;
}

export const recordsOf = (steps: Step[], vehicle: string) =>
  steps.map((step) => step.record).filter((record) => record.vehicle === vehicle);

/** The clock that a step's record meets. A key's own stands just before its newest record. */
export const clockAt = (clock: 'fleet' | 'key', steps: Step[], { record, watermark }: Step) =>
  clock === 'fleet'
    ? watermark
    : Math.max(...recordsOf(steps.slice(0, record.id + 1), record.vehicle).map(({ time }) => time)) - 1;
