/** The input of a query that follows a running workflow: live records, the workflow's clock, and today's tables. */
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { ContraflowError } from '../../base/errors.js';
import { type Plan, tablesOf, tablesReadBy } from '../../workflow/plan.js';
import { type Edge, type TopologyNode, topologyOf } from '../../workflow/topology.js';
import { NO_TIME } from '../time/node-time.js';
import { LiveInput, ROUND_MS } from './live-input.js';
import type { OutputRound } from './output-fork.js';
import type { ForkInput } from './output-stream.js';
import type { ForkHost } from './trial.js';

/** In a cluster, each look at the clock costs messages between the nodes. */
const CLOCK_MS = 200;

export type QueryHost = ForkHost & { readonly plans: { readonly latest: Plan } };

export class QueryInput extends LiveInput implements ForkInput {
  /** Resolves once every worker knows what to copy. */
  readonly begun: Promise<void>;
  /** All records from before it have been copied. */
  private time = NO_TIME;
  private readonly edges: Edge[];
  /** By table id, the version that the fork has. */
  private readonly held = new Map<string, number>();
  private checked: Plan | undefined;

  /** `plan` is the running one with the query added, as the service of that name. */
  constructor(
    private readonly host: QueryHost,
    private readonly plan: Plan,
    private readonly service: string,
  ) {
    const { inputs } = topologyOf(plan).get(plan.ids[service]) as TopologyNode;
    refuseUnread(host.plans.latest, inputs);
    super(host, inputs);
    this.edges = inputs;
    this.begun = this.readClock();
    void this.followClock();
  }

  async next(): ReturnType<ForkInput['next']> {
    if (this.ended) return undefined;
    await sleep(ROUND_MS);
    this.refuseIfChanged();
    return { time: this.time, feeds: this.take(), tables: await this.changedTables() };
  }

  private async followClock(): Promise<void> {
    for (await this.begun; !this.ended; await this.readClock()) await sleep(CLOCK_MS, undefined, { ref: false });
  }

  private async readClock(): Promise<void> {
    const { host, plan, service } = this;
    try {
      const time = host.probes.timeOf(plan, plan.ids[service], this.time);
      await host.probes.passed();
      this.time = time;
    } catch {
      // While the workers cannot be asked, as in a recovery, time stands still.
    }
  }

  private async changedTables(): Promise<OutputRound['tables']> {
    const { tables } = this.host;
    const changed: OutputRound['tables'] = {};
    for (const id of tablesReadBy(this.plan, [this.service])) {
      const [held, latest] = [this.held.get(id), tables.latest(id)];
      if (latest > (held ?? 0)) changed[id] = await tables.changes(id, latest, latest, held);
      this.held.set(id, latest);
    }
    return changed;
  }

  /** It would otherwise wait for good, and seem to have nothing to say. */
  private refuseIfChanged(): void {
    const { latest } = this.host.plans;
    if (latest === this.checked) return;
    this.checked = latest;
    const read = tablesReadBy(this.plan, [this.service]);
    const [table] = tablesOf(this.plan).filter(
      ({ id }) => read.includes(id) && !tablesOf(latest).some((kept) => kept.id === id),
    );
    const edge = this.edges.find((each) => !isDeepStrictEqual(originOf(this.plan, each), originOf(latest, each)));
    const name = table?.name ?? edge?.input;
    if (name !== undefined) {
      const message = `the query was ended, because a change to the workflow has removed "${name}" or given it other sources`;
      throw new ContraflowError('CHANGE_REFUSED', { message, hint: 'Start it again.' });
    }
    refuseUnread(latest, this.edges);
  }
}

/** Readers of a source see the output of its last step. */
function originOf(plan: Plan, { input }: Edge): unknown {
  const node = [...topologyOf(plan).values()].findLast(({ name }) => name === input.split('.')[0]);
  return [node?.id, node?.sources];
}

function refuseUnread(running: Plan, edges: Edge[]): void {
  const topology = topologyOf(running);
  const edge = edges.find(({ from, output }) => output !== '' && !topology.get(from)?.sideOutputs.includes(output));
  if (!edge) return;
  const hint = `What it diverts there is among the dead letters, with the reason "${edge.output}".`;
  throw new ContraflowError('NOT_FOUND', { message: `nothing in the workflow reads ${edge.input}`, hint });
}
