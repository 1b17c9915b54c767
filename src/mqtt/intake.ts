/** Decides which journals a message at the embedded broker belongs in, and when that cannot yet be known. */
import type { Inlet } from '../runtime/connectors.js';
import { briefly } from './briefly.js';

export interface Subscriber {
  workflow: string;
  name: string;
  matches(topic: string): unknown;
  inlet: Inlet;
}

let holds = 0;
let afterHolds: (() => void)[] = [];

/**
 * Call before starting or stopping workflows. Until the function that it returns is called, what clients publish to
 * any embedded broker waits, unacknowledged, since the sources that want it may not be attached.
 */
export function holdEmbeddedBrokers(): () => void {
  let released = false;
  holds++;
  return () => {
    if (released) return;
    released = true;
    if (--holds > 0) return;
    const waiting = afterHolds;
    afterHolds = [];
    for (const resume of waiting) resume();
  };
}

export function isHeld(): boolean {
  return holds > 0;
}

export function whenNotHeld(resume: () => void): void {
  if (isHeld()) afterHolds.push(resume);
  else resume();
}

export class Intake {
  /** Each source, with the acknowledgements that wait on its journal. */
  private readonly attached = new Map<Subscriber, Set<Promise<void>>>();
  private stopped: Omit<Subscriber, 'inlet'>[] = [];

  /** The function that it returns detaches, and resolves once what the source took is acknowledged. */
  attach(subscriber: Subscriber): () => Promise<void> {
    const { workflow, name, matches } = subscriber;
    const pending = new Set<Promise<void>>();
    this.stopped = this.stopped.filter((old) => old.workflow !== workflow || old.name !== name);
    this.attached.set(subscriber, pending);
    return async () => {
      if (this.attached.delete(subscriber)) this.stopped.push({ workflow, name, matches });
      await briefly(Promise.all(pending));
    };
  }

  subscribersOf(topic: string): Subscriber[] {
    const found: Subscriber[] = [];
    for (const subscriber of this.attached.keys()) if (subscriber.matches(topic)) found.push(subscriber);
    return found;
  }

  /** Refuses a message that a stopped source would miss, unless another source of its workflow has taken over. */
  refusal(topic: string, takers: Subscriber[]): Error | undefined {
    const missing = this.stopped.find(
      (old) => old.matches(topic) && !takers.some((taker) => taker.workflow === old.workflow),
    );
    return missing && new Error(`"${topic}" is for source ${missing.name} of ${missing.workflow}, which has stopped`);
  }

  track(subscriber: Subscriber, acknowledged: Promise<void>): void {
    const pending = this.attached.get(subscriber);
    pending?.add(acknowledged);
    void acknowledged.then(() => pending?.delete(acknowledged));
  }
}
