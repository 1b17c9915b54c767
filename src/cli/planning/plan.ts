/** The `plan` command: it asks a scheduler for one plan, and prints its pools and its price. */

import { writeFile } from 'node:fs/promises';
import { ContraflowError } from '../../base/errors.js';
import { capacityOf, costOf, needOf, resourcesOf } from '../../scaler/capacity.js';
import { faultOf } from '../../scaler/constraints.js';
import { Framework } from '../../scaler/framework.js';
import { openScheduler } from '../../scaler/open-scheduler.js';
import { problemOf } from '../../scaler/problem-file.js';
import type { Model, Resource } from '../../workflow/scheduler-contract.js';
import { usageError } from '../options.js';
import { counted, print, printJson, printNote, printWarnings, table } from '../output.js';
import { loadModel, type ModelOptions } from './model.js';

const SECONDS_A_DAY = 86_400;

export interface PlanOptions extends ModelOptions {
  scheduler: string;
  params?: Record<string, unknown>;
  seed: number;
  save?: string;
  force?: boolean;
}

interface PlannedService {
  /** Of its first resource; in a federation `resources` may name others. */
  cloud: string;
  vms: string[];
  resources: Resource[];
  /** Units a second. `capacity` is null while the service's cost is not measured. */
  need: number;
  capacity: number | null;
}

export async function runPlan(file: string | undefined, options: PlanOptions): Promise<void> {
  const { params = {}, seed, scale = 1 } = options;
  const { name, model } = await loadModel(file, options);
  if (options.save !== undefined) await save(options.save, name, model, options.force);
  const scheduler = await openScheduler(options.scheduler, { params, seed });
  const started = performance.now();
  const decision = await new Framework(scheduler).revise(model, undefined).finally(() => scheduler.close());
  const decisionMs = Math.round(performance.now() - started);
  const fault = faultOf(model, decision.allocation);
  if (fault) throw new ContraflowError('CHANGE_REFUSED', `${options.scheduler} found no feasible plan: ${fault}`);

  const { allocation, reason } = decision;
  const services = Object.fromEntries(
    model.services.map((it) => [it.name, plannedService(model, it, resourcesOf(allocation, it.name))]),
  );
  const warnings = model.services.flatMap((it) => warningsOf(it, services[it.name]));
  const cost = costOf(model, allocation);
  if (options.json) {
    const run = { name, scheduler: options.scheduler, seed, scale, decisionMs };
    const { centsPerSecond, resources: resourceCentsPerSecond, egress: egressCentsPerSecond } = cost;
    const prices = { centsPerSecond, resourceCentsPerSecond, egressCentsPerSecond };
    return printJson({ ...run, ...prices, reason, services, warnings });
  }
  const count = counted(Object.values(services).flatMap(({ vms }) => vms).length, 'resource');
  const title = `${name}${scale === 1 ? '' : ` at ${scale} times the input`}, planned by ${options.scheduler}: ${count}`;
  print([title, '', ...serviceTable(services), '', costText(model, cost)]);
  printWarnings(warnings);
}

async function save(file: string, name: string, model: Model, force = false): Promise<void> {
  try {
    await writeFile(file, `${JSON.stringify({ name, ...problemOf(model) }, null, 2)}\n`, { flag: force ? 'w' : 'wx' });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error;
    throw usageError(`${file} already exists`, 'Add --force to replace it.');
  }
  printNote(`Saved the problem to ${file}`);
}

function plannedService(model: Model, service: Model['services'][number], resources: Resource[]): PlannedService {
  return {
    cloud: resources[0]?.site ?? service.site ?? model.sites[0].name,
    vms: resources.map(({ offer }) => offer),
    resources,
    need: needOf(model, service),
    capacity: service.mi ? capacityOf(model, service, resources) : null,
  };
}

function warningsOf({ name, mi, max }: Model['services'][number], { vms, need, capacity }: PlannedService): string[] {
  if (mi === undefined) return [`"${name}" has no measured cost yet, so its pool is a guess`];
  if (capacity === null || !(capacity < need)) return [];
  const limit = vms.length >= max ? `, and its pool cannot pass ${max}` : '';
  return [`"${name}" would fall behind: it takes ${figure(capacity)} of ${figure(need)} a second${limit}`];
}

function serviceTable(services: Record<string, PlannedService>): string[] {
  const rows = Object.entries(services).map(([name, { resources, need, capacity }]) => [
    name,
    figure(need),
    capacity === null ? '?' : figure(capacity),
    poolText(resources),
  ]);
  return table(['SERVICE', 'NEEDS/S', 'CAPACITY/S', 'RESOURCES'], rows);
}

function costText(model: Model, { centsPerSecond, resources, egress }: ReturnType<typeof costOf>): string {
  const priced = centsPerSecond > 0 || model.sites.some(({ offers }) => offers.some((it) => it.centsPerSecond > 0));
  if (!priced) return 'Nothing here has a price. Give --catalogue, or prices to the sites.';
  const parts = `resources ${figure(resources)}, egress ${figure(egress)}`;
  const dollars = ((centsPerSecond * SECONDS_A_DAY) / 100).toFixed(2);
  return `${figure(centsPerSecond)} cents a second (${parts}), or ${dollars} dollars a day`;
}

function poolText(pool: Resource[]): string {
  const atSite = (site: string): string => {
    const offers = pool.filter((it) => it.site === site).map(({ offer }) => offer);
    const kinds = [...new Set(offers)].map((offer) => `${offers.filter((it) => it === offer).length} × ${offer}`);
    return `${site}: ${kinds.join(', ')}`;
  };
  return [...new Set(pool.map(({ site }) => site))].map(atSite).join('; ');
}

const figure = (value: number): string => String(value >= 1000 ? Math.round(value) : Number(value.toPrecision(4)));
