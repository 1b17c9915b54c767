/**
 * Checks an operator's options as its pipeline is built, so that a mistake refuses the deployment and names its place.
 */

import { messageOf } from '../base/errors.js';
import { type Duration, toMilliseconds } from '../base/quantities.js';

export class Settings {
  constructor(
    private readonly operator: string,
    readonly name: string,
  ) {}

  refuse(problem: string): never {
    throw new RangeError(`${this.operator}('${this.name}'): ${problem}`);
  }

  /** In whole milliseconds. */
  duration(option: string, given: Duration, least: number = 0): number {
    if (given === undefined) this.refuse(`${option} is missing; write it like '30s'`);
    let ms: number;
    try {
      ms = Math.round(toMilliseconds(given));
    } catch (error) {
      this.refuse(`${option}: ${messageOf(error)}`);
    }
    if (ms < least || ms === Infinity) this.refuse(`${option} must be finite and at least ${least} ms, not ${given}`);
    return ms;
  }

  count(option: string, given: number): number {
    if (!Number.isInteger(given) || given < 1) this.refuse(`${option} must be a whole number from 1, not ${given}`);
    return given;
  }

  callback(option: string, given: unknown): void {
    if (typeof given !== 'function') this.refuse(`${option} must be a function of the record`);
  }

  aggregate(given: { add?: unknown } | undefined): void {
    if (typeof given?.add !== 'function') this.refuse('aggregate must be one such as aggregates.count()');
  }
}
