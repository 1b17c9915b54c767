import { readFileSync } from 'node:fs';
import { withRates } from '../../../src/scaler/capacity.js';
import { parseProblem } from '../../../src/scaler/problem-file.js';
import type { Model, ServiceModel, Site } from '../../../src/workflow/scheduler-contract.js';
import { realData } from '../../support/real-data.js';

export function seeded(seed: number) {
  let state = Math.imul(seed + 1, 2654435761) >>> 0;
  const next = () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return state / 2 ** 32;
  };
  const between = (low: number, high: number) => low + next() * (high - low);
  return { next, between, pick: <T>(items: T[]) => items[Math.floor(next() * items.length)] };
}

export function service(name: string, from: string[], rest: Partial<ServiceModel> = {}): ServiceModel {
  const idle = { rate: 0, throughput: 0, backlog: 0 };
  const inputs = from.map((node) => ({ node, share: 1 }));
  return { name, from: inputs, gamma: 1, unitMB: 1, ...idle, concurrency: 1, min: 1, max: Infinity, ...rest };
}

export function model(sites: Site[], rate: number, services: ServiceModel[], rest: Partial<Model> = {}): Model {
  const sources = [{ name: 'in', rate, site: sites[0].name, unitMB: 1 }];
  const kind = { wholeUnits: true, noisy: false, federated: false };
  return withRates({ at: 0, sites, sources, services, policy: 'burst', drainSeconds: 2, ...kind, ...rest });
}

export function randomProblem(seed: number, size: number, offers: number): Model {
  const { next, between, pick } = seeded(seed);
  const sites = ['a', 'b', 'c'].map((name) => ({
    name,
    egressCentsPerMB: between(0.001, 0.01),
    offers: Array.from({ length: offers }, (_, i) => {
      const mips = 500 * Math.round(between(6, 10) * (i + 1));
      return { name: `${name}${i}`, mips, centsPerSecond: mips * between(1e-6, 3e-6), bootSeconds: between(30, 45) };
    }),
  }));
  const services: ServiceModel[] = [];
  for (let i = 0; i < size; i++) {
    const earlier = ['in', ...services.map(({ name }) => name)];
    const site = next() < 0.3 ? pick(sites).name : undefined;
    const from = [...new Set([pick(earlier), pick(earlier)])];
    services.push(service(`s${i}`, from, { mi: between(1348, 2674), gamma: between(0.1, 0.6), site }));
  }
  return model(sites, between(2, 5), services);
}

export function publishedProblems(): { name: string; optimum: number; problem: Model }[] {
  const read = (file: string) => readFileSync(realData(`../scheduling/${file}.json`), 'utf8');
  return Object.entries<number>(JSON.parse(read('optimum'))).map(([name, optimum]) => ({
    name,
    optimum,
    problem: parseProblem(read(`problems/${name}`), name),
  }));
}
