/**
 * The rule: a value that an operator held, and lets go in a later turn, fails alone. Were that turn undone, the value
 * would be held again, and would fail every later turn of its key. So the turn is run again without it.
 */
import { messageOf } from '../../base/errors.js';

/** Each failure repeats the turn, so after this many the values that follow are set aside untried. */
const MOST_FAILURES = 100;

/** A released value on its way through the rest of the pipeline. */
export interface Release {
  /** Its place among the turn's releases, and within those that it came from. */
  readonly path: readonly number[];
  /** How many values it has released in turn. */
  released: number;
}

/** The releases that failed in earlier attempts of one turn. */
export class FailedReleases {
  private readonly failures = new Map<string, { error: unknown }>();
  private untried: { after: number; error: Error } | undefined;

  add({ path }: Release, error: unknown): void {
    if (this.failures.set(path.join(), { error }).size < MOST_FAILURES) return;
    const message = `it was not tried, as ${MOST_FAILURES} values released with it had failed: ${messageOf(error)}`;
    this.untried = { after: Math.min(path[0], this.untried?.after ?? Infinity), error: new Error(message) };
  }

  of({ path }: Release): { error: unknown } | undefined {
    return this.failures.get(path.join()) ?? (this.untried && path[0] > this.untried.after ? this.untried : undefined);
  }
}
