import { writeFile } from 'node:fs/promises';
import { ContraflowError } from '../../base/errors.js';
import { capacityOf, costOf, needOf, resourcesOf } from '../../scaler/capacity.js';
import { faultOf } from '../../scaler/constraints.js';
import { Framework } from '../../scaler/framework.js';
import { openScheduler } from '../../scaler/open-scheduler.js';
import { problemOf } from '../../scaler/problem-file.js';
import type { Decision, Model, Resource } from '../../workflow/scheduler-contract.js';
import { usageError } from '../options.js';
import { counted, print, printJson, printNote, printWarnings, table } from '../output.js';
import { loadModel, type ModelOptions } from './model.js';

export interface PlanOptions extends ModelOptions {
  scheduler: string;
  params?: Record<string, unknown>;
  seed: number;
  save?: string;
  force?: boolean;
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

  const result = planResult(model, decision, { name, scheduler: options.scheduler, seed, scale, decisionMs });
  if (options.json) return printJson(result);
  print(planLines(model, result));
  printWarnings(result.warnings);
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

/** What `plan` prints, as JSON and as a table. */

const SECONDS_A_DAY = 86_400;

export interface PlannedService {
  /** Of its first resource; in a federation `resources` may name others. */
  cloud: string;
  vms: string[];
  resources: Resource[];
  /** Units a second. `capacity` is null while the service's cost is not measured. */
  need: number;
  capacity: number | null;
}

export interface PlanResult {
  name: string;
  scheduler: string;
  seed: number;
  scale: number;
  centsPerSecond: number;
  resourceCentsPerSecond: number;
  egressCentsPerSecond: number;
  decisionMs: number;
  reason: string;
  services: Record<string, PlannedService>;
  warnings: string[];
}

type Run = Pick<PlanResult, 'name' | 'scheduler' | 'seed' | 'scale' | 'decisionMs'>;

export function planResult(model: Model, { allocation, reason }: Decision, run: Run): PlanResult {
  const { centsPerSecond, resources, egress } = costOf(model, allocation);
  const warnings: string[] = [];
  const services = model.services.map((service): [string, PlannedService] => {
    const pool = resourcesOf(allocation, service.name);
    const need = needOf(model, service);
    const capacity = service.mi ? capacityOf(model, service, pool) : null;
    if (service.mi === undefined) warnings.push(`"${service.name}" has no measured cost yet, so its pool is a guess`);
    else if (capacity !== null && capacity < need) {
      const limit = pool.length >= service.max ? `, and its pool cannot pass ${service.max}` : '';
      warnings.push(
        `"${service.name}" would fall behind: it takes ${figure(capacity)} of ${figure(need)} a second${limit}`,
      );
    }
    const cloud = pool[0]?.site ?? service.site ?? model.sites[0].name;
    return [service.name, { cloud, vms: pool.map(({ offer }) => offer), resources: pool, need, capacity }];
  });
  return {
    ...run,
    centsPerSecond,
    resourceCentsPerSecond: resources,
    egressCentsPerSecond: egress,
    reason,
    services: Object.fromEntries(services),
    warnings,
  };
}

export function planLines(model: Model, result: PlanResult): string[] {
  const rows = Object.entries(result.services).map(([name, { resources, need, capacity }]) => [
    name,
    figure(need),
    capacity === null ? '?' : figure(capacity),
    poolText(resources),
  ]);
  const { name, scheduler, scale, centsPerSecond, resourceCentsPerSecond, egressCentsPerSecond } = result;
  const count = Object.values(result.services).reduce((sum, { vms }) => sum + vms.length, 0);
  const priced = model.sites.some(({ offers }) => offers.some((offer) => offer.centsPerSecond > 0));
  const cost =
    `${figure(centsPerSecond)} cents a second (resources ${figure(resourceCentsPerSecond)}, ` +
    `egress ${figure(egressCentsPerSecond)}), or ${((centsPerSecond * SECONDS_A_DAY) / 100).toFixed(2)} dollars a day`;
  return [
    `${name}${scale === 1 ? '' : ` at ${scale} times the input`}, planned by ${scheduler}: ${counted(count, 'resource')}`,
    '',
    ...table(['SERVICE', 'NEEDS/S', 'CAPACITY/S', 'RESOURCES'], rows),
    '',
    priced || centsPerSecond > 0 ? cost : 'Nothing here has a price. Give --catalogue, or prices to the sites.',
  ];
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
