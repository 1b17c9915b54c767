/** Decides which journals a message at the embedded broker belongs in, and when that cannot yet be known. */

import { Condition } from '../../base/waiting.js';
import type { Inlet } from '../../connector/define.js';
import { topicFiltersOf, topicTemplateOf, usesEmbeddedBroker } from '../../workflow/connectors.js';
import type { WorkflowSpec } from '../../workflow/spec.js';
import { plainFilter, templateMatcher, topicMatcher } from '../../workflow/topics.js';
import { briefly } from '../wire.js';
import type { WorkflowTopics } from './gate.js';

/** With this much waiting for journals, no client adds to what it has waiting, and no other is let in. */
const MAX_WAITING_BYTES = 64 << 20;
/** How long messages wait for a source that is about to start, before those that it would miss are refused. */
const START_MS = 15_000;

export interface Subscriber {
  workflow: string;
  name: string;
  filters: string[];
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

/** What a workflow has on the broker. A source is listed whether or not it runs. */
interface Topics {
  plan?: WorkflowSpec;
  sources: Map<string, Pick<Subscriber, 'filters' | 'matches'>>;
  sinks: RegExp[];
}

export class Intake implements WorkflowTopics {
  /** Of all inbound queues together. */
  waitingBytes = 0;
  /** Each source, with the acknowledgements that wait on its journal. */
  private readonly attached = new Map<Subscriber, Set<Promise<void>>>();
  private readonly workflows = new Map<string, Topics>();
  private readonly plans = new Map<string, () => WorkflowSpec>();
  /** The sources that are about to start, each with the timer that gives up on it. */
  private readonly expected = new Map<string, NodeJS.Timeout>();
  private readonly changed = new Condition();

  get full(): boolean {
    return this.waitingBytes >= MAX_WAITING_BYTES;
  }

  /** The function that it returns detaches, and resolves once what the source took is acknowledged. */
  attach(subscriber: Subscriber): () => Promise<void> {
    const { workflow, name, filters, matches } = subscriber;
    const pending = new Set<Promise<void>>();
    const topics = this.workflows.get(workflow) ?? { sources: new Map(), sinks: [] };
    this.workflows.set(workflow, topics);
    topics.sources.set(name, { filters, matches });
    this.attached.set(subscriber, pending);
    this.stopExpecting(`${workflow}/${name}`);
    return async () => {
      this.attached.delete(subscriber);
      await briefly(Promise.all(pending));
    };
  }

  /** What clients publish waits until this source is attached, or has had time to. */
  expect(workflow: string, name: string): void {
    const key = `${workflow}/${name}`;
    clearTimeout(this.expected.get(key));
    this.expected.set(key, setTimeout(() => this.stopExpecting(key), START_MS).unref());
  }

  get expectsSource(): boolean {
    return this.expected.size > 0;
  }

  sourcesAttached(): Promise<void> {
    return this.changed.until(() => !this.expectsSource);
  }

  /** The plan tells of sources and sinks that have yet to start, or run on another node. */
  follow(workflow: string, plan: () => WorkflowSpec): void {
    this.plans.set(workflow, plan);
  }

  /** Call it before asking about a batch of messages. */
  followPlans(): void {
    for (const [workflow, planOf] of this.plans) {
      const plan = planOf();
      const before = this.workflows.get(workflow);
      if (before?.plan === plan) continue;
      const topics = topicsOf(plan);
      this.workflows.set(workflow, topics);
      for (const name of topics.sources.keys()) if (!before?.sources.has(name)) this.expect(workflow, name);
    }
  }

  get subscribers(): Subscriber[] {
    return [...this.attached.keys()];
  }

  subscribersOf(topic: string): Subscriber[] {
    const found: Subscriber[] = [];
    for (const subscriber of this.attached.keys()) if (subscriber.matches(topic)) found.push(subscriber);
    return found;
  }

  /** Refuses a message that a stopped source would miss, unless another source of its workflow has taken over. */
  refusal(topic: string, takers: Subscriber[]): Error | undefined {
    for (const [workflow, { sources }] of this.workflows) {
      if (takers.some((taker) => taker.workflow === workflow)) continue;
      for (const [name, { matches }] of sources) {
        if (matches(topic)) return new Error(`"${topic}" is for source ${name} of ${workflow}, which has stopped`);
      }
    }
    return undefined;
  }

  sourceFilters(): string[] {
    return [...this.workflows.values()].flatMap(({ sources }) =>
      [...sources.values()].flatMap(({ filters }) => filters),
    );
  }

  hasSource(topic: string): boolean {
    return this.subscribersOf(topic).length > 0 || this.refusal(topic, []) !== undefined;
  }

  hasSink(topic: string): boolean {
    for (const { sinks } of this.workflows.values()) if (sinks.some((sink) => sink.test(topic))) return true;
    return false;
  }

  track(subscriber: Subscriber, acknowledged: Promise<void>): void {
    const pending = this.attached.get(subscriber);
    pending?.add(acknowledged);
    void acknowledged.then(() => pending?.delete(acknowledged));
  }

  private stopExpecting(key: string): void {
    clearTimeout(this.expected.get(key));
    this.expected.delete(key);
    this.changed.notify();
  }
}

export function sourceTopics(patterns: string[]): Pick<Subscriber, 'filters' | 'matches'> {
  return { filters: patterns.map(plainFilter), matches: topicMatcher(patterns) };
}

function topicsOf(plan: WorkflowSpec): Topics {
  const topics: Topics = { plan, sources: new Map(), sinks: [] };
  for (const [name, source] of Object.entries(plan.sources)) {
    if (usesEmbeddedBroker('sources', source)) topics.sources.set(name, sourceTopics(topicFiltersOf(source)));
  }
  for (const sink of Object.values(plan.sinks)) {
    if (usesEmbeddedBroker('sinks', sink)) topics.sinks.push(templateMatcher(topicTemplateOf(sink) ?? ''));
  }
  return topics;
}
