/** The dashboard's routes: its files, its settings and the samples for its charts. The browser app imports the types. */

import { createReadStream } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import type { FastifyInstance, FastifyReply } from 'fastify';
import * as z from 'zod';
import { ContraflowError } from '../../base/errors.js';
import { packageFile } from '../../base/machine.js';
import { sharedInterval } from '../../base/waiting.js';
import { keptEntries } from '../../runtime/changes/history.js';
import { builtInServices } from '../../runtime/modules/find-file.js';
import type { HistoryEntry, ViewInfo, WorkflowStatus } from '../../runtime/public/handles.js';
import type { Diagram } from '../../workflow/diagram.js';
import type { Role } from '../access.js';
import { callerRoles } from '../auth.js';
import { about, queryOf, type Routes, workflowQuery } from '../route.js';

export interface Sample {
  /** Epoch milliseconds. */
  at: number;
  /** Messages a second that arrived, and that passed the whole graph. */
  input: number;
  throughput: number;
  lagMs?: number;
  p50?: number;
  p99?: number;
  replicas: number;
}

export interface Tiles {
  url: string;
  attribution?: string;
}

export interface Settings {
  role: Role;
  builtIns: string[];
  tiles?: Tiles;
}

export interface Overview {
  /** The runtime's clock, in epoch milliseconds. */
  now: number;
  workflows: Pick<WorkflowStatus, 'name' | 'state' | 'ready' | 'faults'>[];
  status: WorkflowStatus;
  graph: Diagram;
  views: Pick<ViewInfo, 'name' | 'show'>[];
  /** Records a second that each source and service emits. */
  outRates: Record<string, number>;
  samples: Sample[];
  /** Left out if its newest entry is the one that the page has. */
  history?: HistoryEntry[];
}

/** So many changes, and so many of each kind of the scaler's entries besides. */
const HISTORY_SHOWN = 200;
/** A page asks once a second. */
const LAST_WORD_MS = 1500;
const IDLE_BEATS = 10;

const FILE_TYPES = new Map([
  ['index.html', 'text/html'],
  ['app.js', 'text/javascript'],
  ['app.css', 'text/css'],
  ['icon.svg', 'image/svg+xml'],
]);

const cursor = z.coerce.number().min(0).default(0);
const overviewQuery = workflowQuery.extend({ after: cursor, changedAt: cursor }).strict();

export const dashboardRoutes: Routes = (app, context) => {
  const tiles = tilesOf(process.env);
  const charts = new Map<string, Samples>();

  let [beats, shownAt] = [0, -Infinity];
  const sample = (): void => {
    // A status costs more than all else that an idle runtime does.
    const isIdle = charts.size > 0 && [...charts.values()].every((chart) => chart.isFlat);
    if (++beats % IDLE_BEATS !== 0 && isIdle && beats - shownAt > IDLE_BEATS) return;
    try {
      for (const status of context.runtime().status().workflows) {
        if (!charts.has(status.name)) charts.set(status.name, new Samples());
        charts.get(status.name)?.add(status, Date.now());
      }
    } catch {
      // A runtime that is starting has no status. Any other fault shows on the routes, and must not end the process.
    }
  };
  let stopSampling: (() => void) | undefined;
  app.addHook('onListen', async () => {
    stopSampling = sharedInterval(SAMPLE_MS, sample);
  });
  app.addHook('preClose', async () => {
    // A failure ends the process, and an open page would learn only that it has gone.
    const isShown = beats - shownAt <= 2;
    if (
      isShown &&
      context
        .runtime()
        .status()
        .workflows.some(({ state }) => state === 'failed')
    )
      await sleep(LAST_WORD_MS);
    stopSampling?.();
  });

  app.get(
    '/api/v1/dashboard/settings',
    about("Gives the dashboard the token's kind and the runtime's settings", { query: null }),
    (request): Settings => ({ role: callerRoles.get(request) ?? 'read', builtIns: builtInServices(), tiles }),
  );

  app.get(
    '/api/v1/dashboard/overview',
    about('Gives the dashboard status, samples and history', { query: overviewQuery }),
    async (request): Promise<Overview> => {
      const { workflow: name, after, changedAt } = queryOf(request, overviewQuery);
      const { workflows } = context.runtime().status();
      shownAt = beats;
      const workflow = context.runtime().workflow(name ?? workflows[0].name);
      const [newest] = await workflow.history({ limit: 1 });
      const history =
        newest?.at === changedAt ? undefined : keptEntries(await workflow.history(), HISTORY_SHOWN, HISTORY_SHOWN);
      const chart = charts.get(workflow.name);
      return {
        now: Date.now(),
        workflows: workflows.map(({ name, state, ready, faults }) => ({ name, state, ready, faults })),
        status: workflows.find((status) => status.name === workflow.name) ?? workflow.status(),
        graph: workflow.graph(),
        views: workflow.views.list().map(({ name, show }) => ({ name, show })),
        outRates: chart?.outRates ?? {},
        samples: chart?.after(after) ?? [],
        history,
      };
    },
  );

  addFileRoutes(app, pageHeaders(tiles));
};

function addFileRoutes(app: FastifyInstance, headers: Record<string, string>): void {
  const send = (reply: FastifyReply, file: string): FastifyReply => {
    if (!FILE_TYPES.has(file)) throw new ContraflowError('NOT_FOUND', `The dashboard has no file "${file}"`);
    const content = createReadStream(packageFile('dist', 'dashboard', file));
    return reply
      .headers(headers)
      .type(`${FILE_TYPES.get(file)}; charset=utf-8`)
      .send(content);
  };
  app.get('/', about('Gives the dashboard', { answers: 'text/html' }), (_request, reply) => send(reply, 'index.html'));
  app.get<{ Params: { file: string } }>(
    '/dashboard/:file',
    about('Gives a file of the dashboard', { answers: '*/*' }),
    (request, reply) => send(reply, request.params.file),
  );
}

const TILE_URL = /^(https?:\/\/(?:\{s\}\.)?[\w.-]+(?::\d+)?)\//;

export function tilesOf(env: NodeJS.ProcessEnv): Tiles | undefined {
  const url = env.CONTRAFLOW_TILE_URL;
  if (!url) return undefined;
  if (!TILE_URL.test(url) || !/\{z\}/.test(url) || !/\{x\}/.test(url) || !/\{-?y\}/.test(url)) {
    throw new ContraflowError('BAD_REQUEST', {
      message: 'CONTRAFLOW_TILE_URL must be an http or https address with {z}, {x} and {y} in it',
      hint: 'For example: https://tiles.example.com/{z}/{x}/{y}.png',
    });
  }
  return { url, attribution: env.CONTRAFLOW_TILE_ATTRIBUTION };
}

export function pageHeaders(tiles: Tiles | undefined): Record<string, string> {
  const tileOrigin = tiles ? ` ${TILE_URL.exec(tiles.url)?.[1].replace('{s}', '*')}` : '';
  const policy = [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    `img-src 'self' data:${tileOrigin}`,
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
  ];
  return {
    'content-security-policy': policy.join('; '),
    'x-content-type-options': 'nosniff',
    'referrer-policy': 'strict-origin',
    'cache-control': 'no-cache',
  };
}

const SAMPLE_MS = 1000;
const SAMPLES_KEPT = 900;
/** Counts move an epoch at a time, so a rate over one sample would jump about. */
const RATE_SAMPLES = 3;
/** A window emits in bursts, so an edge's rate is taken over the first of these spans in which anything passed. */
const EDGE_SAMPLES = [10, 60];

interface Totals {
  at: number;
  arrived: number;
  passed: number;
  out: Map<string, number>;
}

const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);
const rounded = (value: number): number => Math.round(value * 100) / 100;

/** The recent rates of a workflow, kept so that the charts are not empty when the page opens. */
export class Samples {
  outRates: Record<string, number> = {};
  private readonly ring: Sample[] = [];
  private readonly totals: Totals[] = [];

  add({ sources, services, lagMs, latencyMs }: WorkflowStatus, at: number): void {
    const passed = sum(sources.map((source) => source.in));
    const arrived = passed + sum(sources.map(({ pending }) => pending));
    const out = new Map([...sources, ...services].map((node) => [node.name, node.out]));
    const { totals } = this;
    if (at <= (totals.at(-1)?.at ?? 0)) totals.length = 0;
    totals.push({ at, arrived, passed, out });
    if (totals.length > Math.max(...EDGE_SAMPLES) + 1) totals.shift();
    if (totals.length === 1) return;

    const rate = (span: number, count: (totals: Totals) => number | undefined): number => {
      const [then, now] = [totals.at(-1 - span) ?? totals[0], totals[totals.length - 1]];
      // A recovery sets counts back to the last checkpoint.
      return rounded((Math.max(0, (count(now) ?? 0) - (count(then) ?? 0)) * 1000) / (at - then.at));
    };
    const outRate = (name: string): number =>
      EDGE_SAMPLES.map((span) => rate(span, (each) => each.out.get(name))).find(Boolean) ?? 0;
    this.outRates = Object.fromEntries([...out.keys()].map((name) => [name, outRate(name)]));
    this.ring.push({
      at,
      input: rate(RATE_SAMPLES, (each) => each.arrived),
      throughput: rate(RATE_SAMPLES, (each) => each.passed),
      lagMs,
      ...latencyMs,
      replicas: sum(services.map(({ replicas }) => replicas)),
    });
    if (this.ring.length > SAMPLES_KEPT) this.ring.shift();
  }

  /** No message has come or waited for a while. */
  get isFlat(): boolean {
    const [then, now] = [this.totals.at(-IDLE_BEATS), this.totals.at(-1)];
    return then !== undefined && then.passed === now?.arrived;
  }

  after(at: number): Sample[] {
    return this.ring.filter((sample) => sample.at > at);
  }
}
