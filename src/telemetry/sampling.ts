/** The rule: however many messages come, and whatever they ask for, only a few a second are traced. */
import { startSpan } from './tracing.js';

/** How many messages the sampler may be asked about, for each that may be traced. */
const TRIES_A_TRACE = 100;
const ASKS_FOR_TRACE = /^[\da-f]{2}-[\da-f]{32}-[\da-f]{16}-[\da-f][13579bdf]/;

class Sampling {
  /** While false, a source need not look for a `traceparent`. */
  open = false;
  /** Each kind has its own allowance, so that new traces cannot crowd out those that a sender began. */
  private left = { continued: 0, begun: 0, tries: 0 };
  private lastParent: string | undefined;

  /** Gives a function that stops it. */
  start(perSecond: number): () => void {
    const refill = (rate: number): void => {
      this.left = { continued: rate, begun: rate, tries: rate * TRIES_A_TRACE };
      this.open = rate > 0;
      this.lastParent = undefined;
    };
    refill(perSecond);
    const timer = setInterval(refill, 1000, perSecond).unref();
    return () => {
      clearInterval(timer);
      refill(0);
    };
  }

  /** If the message is to be traced, the `traceparent` under which its spans go. */
  admit(where: () => { workflow: string; name: string }, parent: string | undefined): string | undefined {
    const { left } = this;
    // Of the messages of one request, the first stands for all.
    if (parent === undefined ? left.begun <= 0 : parent === this.lastParent) return undefined;
    const kind = parent !== undefined && ASKS_FOR_TRACE.test(parent) ? 'continued' : 'begun';
    if (left[kind] <= 0) return undefined;
    this.lastParent = parent;
    const { workflow, name: source } = where();
    const attributes = { 'contraflow.workflow': workflow, 'contraflow.node': source };
    const span = startSpan(`receive ${source}`, { parent, kind: 'consumer', attributes });
    span.end();
    if (span.traceparent || kind === 'continued') left[kind]--;
    else if (--left.tries <= 0) left.begun = 0;
    this.open = left.continued > 0 || left.begun > 0;
    return span.traceparent;
  }
}

export const sampling = new Sampling();
