import { ContraflowError } from '../../base/errors.js';
import { Condition } from '../../base/waiting.js';

/** Whether the journal takes more messages. Those who wait at it pass in the order in which they came. */
export class Gate {
  /** Why it is closed, as of the last review. */
  problem: string | undefined;
  private readonly changed = new Condition();

  constructor(private readonly check: () => string | undefined = () => undefined) {}

  review(): string | undefined {
    this.problem = this.check();
    if (this.problem === undefined) this.changed.notify();
    return this.problem;
  }

  refuseIfClosed(): void {
    const problem = this.review();
    if (problem) throw new ContraflowError('UNAVAILABLE', `Nothing was taken: ${problem}. Try again later.`);
  }

  /** Call `wake` when `excused` may have become true. */
  passed(excused: () => boolean): Promise<void> {
    this.review();
    return this.changed.until(() => this.problem === undefined || excused());
  }

  wake(): void {
    this.changed.notify();
  }
}
