/** Keeps the store of views in step with the plan, and answers from it by the names that the workflow gives. */

import { ContraflowError } from '../../base/errors.js';
import { toFileName } from '../../storage/layout.js';
import type { ViewWriter } from '../../storage/views/contracts.js';
import { askedKey } from '../../storage/views/keys.js';
import type { ViewStore } from '../../storage/views/store.js';
import { isView } from '../../workflow/connectors.js';
import type { Plan } from '../../workflow/plan.js';
import type { ViewSpec } from '../../workflow/spec.js';
import { named } from '../../workflow/suggest.js';
import type { StorageStatus, StoreUsage } from '../public/handles.js';
import type {
  FollowOptions,
  PageQuery,
  PastQuery,
  ViewChanges,
  ViewInfo,
  ViewPage,
  ViewRecord,
  WorkflowViews,
} from '../public/views.js';

export const MAX_PAGE_RECORDS = 10_000;
const NO_USAGE = { records: 0, bytes: 0, dropped: 0, position: 0 };

export interface PlannedView {
  id: number;
  name: string;
  folder: string;
  spec: ViewSpec;
}

export class Views implements WorkflowViews {
  planned: PlannedView[] = [];

  constructor(
    private readonly store: ViewStore,
    /** In a cluster, it resolves once this node's copy has all that the view had at the call, or up to a position. */
    private readonly current?: (view: PlannedView, position?: number) => Promise<void>,
  ) {}

  /** Deletes the views that the plan lacks. `suffix` ends the name of each folder. */
  adopt({ spec, ids }: Plan, suffix = ''): void {
    this.planned = Object.entries(spec.sinks).flatMap(([name, sink]) =>
      isView(sink) ? { id: ids[name], name, folder: toFileName(`${name}-${ids[name]}${suffix}`), spec: sink } : [],
    );
    this.store.keepOnly(
      new Map(this.planned.map(({ folder, spec: { key, keep, size } }) => [folder, { key, keep, size }])),
    );
  }

  /** What still waits for a view that was removed goes nowhere. */
  writer(id: number): ViewWriter {
    return async (batch) => {
      const view = this.planned.find((planned) => planned.id === id);
      return view ? (await this.store.call('write', [view.folder, [batch]]))[0] : [];
    };
  }

  addTo({ stores, problems, ...rest }: StorageStatus): StorageStatus {
    const views = this.list();
    const usage = views.map(
      ({ name, bytes, budget, dropped }): StoreUsage => ({ kind: 'view', sink: name, bytes, budget, dropped }),
    );
    const faults = views.flatMap(({ name, problem }) => (problem ? `the view "${name}" fails: ${problem}` : []));
    if (this.store.problem) faults.push(`the folder of the views cannot be tidied: ${this.store.problem}`);
    return { ...rest, stores: [...stores, ...usage], problems: [...problems, ...faults] };
  }

  list(): ViewInfo[] {
    return this.planned.map(({ name, folder, spec: { key, show, keep, size } }) => {
      const { usage = NO_USAGE, problem } = this.store.reports.get(folder) ?? {};
      return { name, key, ...(show && { show }), keepMs: keep, budget: size, ...usage, ...(problem && { problem }) };
    });
  }

  async latest(name: string, query: PageQuery = {}): Promise<ViewPage> {
    return JSON.parse(await this.pageJson(name, 'latest', query));
  }

  async get(name: string, key: string): Promise<ViewRecord | undefined> {
    return (await this.latest(name, { key })).records[0];
  }

  async past(name: string, query: PastQuery = {}): Promise<ViewPage> {
    return JSON.parse(await this.pageJson(name, 'past', query));
  }

  async pageJson(name: string, of: 'latest' | 'past', query: PastQuery): Promise<string> {
    const view = await this.find(name);
    if (!((query.since ?? -Infinity) <= (query.until ?? Infinity)))
      throw new ContraflowError('BAD_REQUEST', '"since" must be a time that is not after "until"');
    return this.store.call(of, [view.folder, checked(view, query)]);
  }

  async follow(name: string, { position, signal, ...query }: FollowOptions = {}): Promise<AsyncIterable<ViewChanges>> {
    if (position !== undefined && !(Number.isSafeInteger(position) && position >= 0))
      throw new ContraflowError('BAD_REQUEST', `A position is a whole number from 0, and not ${position}`);
    const view = await this.find(name, position);
    const { key } = checked(view, query);
    return this.changes(view, position ?? (await this.store.call('usage', [view.folder])).position, key, signal);
  }

  private async *changes(
    { folder }: PlannedView,
    from: number,
    key: string | undefined,
    signal: AbortSignal | undefined,
  ): AsyncIterable<ViewChanges> {
    const { store } = this;
    const ended = (): boolean => store.closed || !store.has(folder) || signal?.aborted === true;
    const wake = (): void => store.changed.notify();
    signal?.addEventListener('abort', wake);
    try {
      for (let [position, first] = [from, true]; !ended(); first = false) {
        const update = await store.call('changes', [folder, position, key]);
        ({ position } = update);
        if (first || update.gap || update.changes.length > 0) yield update;
        await store.changed.until(() => ended() || (store.reports.get(folder)?.usage?.position ?? 0) > position);
      }
    } catch (error) {
      if (!ended()) throw error;
    } finally {
      signal?.removeEventListener('abort', wake);
    }
  }

  private async find(name: string, position?: number): Promise<PlannedView> {
    const view = named('view', name, Object.fromEntries(this.planned.map((view) => [view.name, view])));
    await this.current?.(view, position);
    return view;
  }
}

function checked<Query extends PageQuery>({ name, spec }: PlannedView, query: Query): Query {
  const { limit = 1 } = query;
  if (!(Number.isInteger(limit) && limit >= 1 && limit <= MAX_PAGE_RECORDS))
    throw new ContraflowError('BAD_REQUEST', `"limit" must be from 1 to ${MAX_PAGE_RECORDS}, and not ${limit}`);
  if (query.key === undefined) return query;
  const key = askedKey(spec.key, String(query.key));
  if (key !== undefined) return { ...query, key };
  throw new ContraflowError('BAD_REQUEST', `A key of the view "${name}" is a JSON list: ${JSON.stringify(spec.key)}`);
}
