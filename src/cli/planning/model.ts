/** The model that `plan` and `simulate` work on: a problem file, or what a running workflow measures. */
import { readFile } from 'node:fs/promises';
import { basename, extname } from 'node:path';
import { decodeText } from '../../base/encoding.js';
import { ContraflowError, messageOf } from '../../base/errors.js';
import type { MeasuredModel, RuntimeStatus } from '../../runtime/public/handles.js';
import { parseCatalogue, parseProblem } from '../../scaler/problem-file.js';
import type { Model, Site } from '../../workflow/scheduler-contract.js';
import type { ObjectiveSpec } from '../../workflow/spec.js';
import { Client, type ClientOptions } from '../client.js';
import { usageError } from '../options.js';

/** What a live model gives one replica, so that `mi` is milliseconds a record. */
const REPLICA_MIPS = 1000;

export interface ModelOptions extends ClientOptions {
  scale?: number;
  catalogue?: string;
  replicaMips?: number;
}

interface LoadedModel {
  /** The file's, or the workflow's. */
  name: string;
  model: Model;
  /** A running workflow's, if it states one. */
  objective?: ObjectiveSpec;
}

export async function loadModel(file: string | undefined, options: ModelOptions): Promise<LoadedModel> {
  const { scale = 1, catalogue, replicaMips } = options;
  if (file !== undefined && (options.url ?? options.workflow ?? options.dataDir) !== undefined) {
    throw usageError('Give a problem file or a running workflow, not both');
  }
  const { model, ...rest }: LoadedModel =
    file === undefined
      ? await measured(options)
      : { name: basename(file, extname(file)), model: parseProblem(await readText(file), file) };
  if (replicaMips !== undefined && (catalogue === undefined || !model.noisy)) {
    throw usageError('--replica-mips applies only to measurements priced with --catalogue');
  }
  const sites = catalogue === undefined ? undefined : parseCatalogue(await readText(catalogue), catalogue);
  return { ...rest, model: scaled(sites ? movedTo(model, sites, replicaMips) : model, scale) };
}

/** The same workflow, with `factor` times the input. */
function scaled(model: Model, factor: number): Model {
  return {
    ...model,
    sources: model.sources.map((source) => ({ ...source, rate: source.rate * factor })),
    services: model.services.map((service) => ({
      ...service,
      rate: service.rate * factor,
      throughput: service.throughput * factor,
      ...(service.stateMB !== undefined && { stateMB: service.stateMB * factor }),
    })),
  };
}

/** Where the catalogue lacks a site, its sources move to the first one and its services become movable. */
function movedTo(model: Model, sites: Site[], replicaMips = REPLICA_MIPS): Model {
  const kept = (site: string | undefined): string | undefined => sites.find(({ name }) => name === site)?.name;
  return {
    ...model,
    sites,
    sources: model.sources.map((source) => ({ ...source, site: kept(source.site) ?? sites[0].name })),
    services: model.services.map((service) => ({
      ...service,
      site: kept(service.site),
      // A measured pool's limits count this machine's replicas, which says nothing of other offers.
      ...(model.noisy && { min: 1, max: Infinity, mi: service.mi && (service.mi * replicaMips) / REPLICA_MIPS }),
    })),
  };
}

async function measured(options: ClientOptions): Promise<LoadedModel> {
  const client = new Client(options);
  const { workflows } = await client.get<RuntimeStatus>(['status']);
  const names = workflows.map(({ name }) => name);
  if (names.length !== 1) {
    throw usageError('several workflows are running', `Name one with --workflow: ${names.join(', ')}.`);
  }
  const { model } = await client.get<MeasuredModel>(['workflows', names[0], 'model']);
  // A plan is for the steady state, not for the queue of this moment. JSON writes an unlimited `max` as null.
  const services = model.services.map((service) => ({ ...service, backlog: 0, max: service.max ?? Infinity }));
  return {
    name: names[0],
    model: { ...model, at: 0, services },
    objective: workflows[0].scheduling?.objective?.target,
  };
}

export async function readText(file: string): Promise<string> {
  try {
    return decodeText(await readFile(file));
  } catch (error) {
    const cause = (error as NodeJS.ErrnoException).code === 'ENOENT' ? 'there is no such file' : messageOf(error);
    throw new ContraflowError('WORKFLOW_INVALID', { place: { file }, message: `cannot be read: ${cause}` });
  }
}
