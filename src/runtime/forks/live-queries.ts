/** Queries that follow a running workflow. Each is a service of a plan that is never made live, and runs on a fork. */
import { ContraflowError, type Problem } from '../../base/errors.js';
import type { Plan } from '../../workflow/plan.js';
import { type Bundle, BundleStore } from '../modules/bundle.js';
import type { LiveQuery } from '../public/handles.js';
import { streamOutput } from './output-stream.js';
import { type QueryHost, QueryInput } from './query-input.js';
import { trialSetup } from './trial.js';

/** Each takes a thread. */
const MOST_AT_ONCE = 4;

/** Gives the running plan with the query added under that name. */
type Planning = (
  running: Plan,
  service: string,
) => Promise<{ next: Plan; warnings: Problem[]; bundleStore: BundleStore }>;

export class LiveQueries {
  private running = 0;

  constructor(private readonly host: QueryHost) {}

  async start(planning: Planning): Promise<LiveQuery> {
    await this.host.lifecycle.refuseIfEnding();
    if (this.running >= MOST_AT_ONCE) {
      const message = `${MOST_AT_ONCE} queries follow this workflow already, which is the limit`;
      throw new ContraflowError('UNAVAILABLE', { message, hint: 'End one, or insert it as a service.' });
    }
    this.running++;
    try {
      const { ended, ...query } = await this.open(planning);
      void ended.then(() => this.running--);
      return query;
    } catch (error) {
      this.running--;
      throw error;
    }
  }

  private async open(planning: Planning): Promise<LiveQuery & { ended: Promise<void> }> {
    const { host } = this;
    const running = host.plans.latest;
    const service = nameForQuery(running);
    const { next: plan, warnings, bundleStore } = await planning(running, service);
    const setup = await trialSetup(bundleStore, running, plan, service);
    const input = new QueryInput(host, plan, service);
    const stream = streamOutput(setup, input, host.workerMemoryMb);
    await Promise.race([input.begun, input.stopped]);
    return {
      warnings,
      ended: input.stopped,
      stop: () => input.close(),
      [Symbol.asyncIterator]: () => stream[Symbol.asyncIterator](),
    };
  }
}

export function nameForQuery({ ids, spec }: Plan): string {
  let service = 'query';
  while (Object.hasOwn(ids, service) || Object.hasOwn(spec.tables ?? {}, service)) service += '_';
  return service;
}

/** Holds the code of a plan that will not go live. The rest is read from the workflow's. */
export class ScratchBundles extends BundleStore {
  constructor(private readonly live: BundleStore) {
    super();
  }

  override get(hash: string): Promise<Bundle> {
    return super.get(hash).catch(() => this.live.get(hash));
  }
}
