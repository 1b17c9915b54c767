import { messageOf } from '../../base/errors.js';
import type { Logger } from '../../telemetry/logger.js';
import type { Agency } from './agency.js';

const RETRY_MS = 10_000;
const STOP_TRIES = 5;

interface Call {
  settled: boolean;
  problem?: string;
  endedAt: number;
  tries: number;
}

/** Calls the providers in the order that they are promised, and never waits for them. */
export class Calls {
  /** Once the lead has passed on, nothing more is begun. */
  closed = false;
  private readonly starts = new Map<string, Call>();
  private readonly stops = new Map<string, Call>();
  private readonly scalings = new Map<string, { call: Call; count: number }>();

  constructor(
    private readonly agency: Agency,
    private readonly log: Logger,
  ) {}

  start(site: string, name: string): void {
    const provider = this.agency.at(site)?.provider;
    if (this.closed || !provider || !('start' in provider)) return;
    this.starts.set(
      name,
      this.begin(() => provider.start(name), { site, name }, 'A node could not be started'),
    );
  }

  /** Why a node that was asked for will not come. */
  problemOf(site: string, name: string): string | undefined {
    return (this.starts.get(name) ?? this.scalings.get(site)?.call)?.problem;
  }

  /** Ask until it says yes. With no provider for the site in this node's file, that is left to a later leader. */
  stopped(site: string, name: string): boolean {
    const provider = this.agency.at(site)?.provider;
    if (this.closed || !provider || this.starts.get(name)?.settled === false) return false;
    if (!('stop' in provider)) return true;
    const last = this.stops.get(name);
    if (last?.settled && (last.problem === undefined || last.tries >= STOP_TRIES)) {
      if (last.problem) this.log.error({ site, name }, 'Its machine may still run and cost money: stop it by hand');
      this.starts.delete(name);
      return this.stops.delete(name);
    }
    if (last && !isDue(last)) return false;
    const call = this.begin(() => provider.stop(name), { site, name }, 'A node could not be stopped');
    call.tries += last?.tries ?? 0;
    this.stops.set(name, call);
    return false;
  }

  scale(site: string, count: number): void {
    const provider = this.agency.counting(site);
    const last = this.scalings.get(site);
    if (this.closed || !provider || last?.call.settled === false) return;
    if (last?.count === count && !isDue(last.call)) return;
    const call = this.begin(() => provider.scaleTo(count), { site, count }, 'The number of nodes could not be set');
    this.scalings.set(site, { call, count });
  }

  private begin(work: () => Promise<void>, fields: Record<string, unknown>, complaint: string): Call {
    const call: Call = { settled: false, endedAt: Infinity, tries: 1 };
    void Promise.resolve()
      .then(work)
      .catch((error) => {
        call.problem = messageOf(error);
        if (!this.closed) this.log.warn({ ...fields, problem: call.problem }, complaint);
      })
      .finally(() => Object.assign(call, { settled: true, endedAt: performance.now() }));
    return call;
  }
}

/** It failed, long enough ago to try again. */
function isDue({ problem, endedAt }: Call): boolean {
  return problem !== undefined && performance.now() - endedAt >= RETRY_MS;
}
