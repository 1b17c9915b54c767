import { fileURLToPath } from 'node:url';
import fc from 'fast-check';
import { KEYED, STATELESS } from './behaviours.js';
import type { ModelGraph, ModelService } from './sequential.js';

const inputsAmong = (names: string[]) =>
  fc.shuffledSubarray(names, { minLength: 1, maxLength: Math.min(2, names.length) });

export const anyGraph = (kinds: readonly string[] = [...STATELESS, ...KEYED]): fc.Arbitrary<ModelGraph> =>
  fc.tuple(fc.constantFrom(['a'], ['a', 'b']), fc.integer({ min: 3, max: 6 })).chain(([sources, count]) => {
    const names = Array.from({ length: count }, (_, index) => `s${index}`);
    const services = names.map((name, index) =>
      fc.record({
        name: fc.constant(name),
        kind: fc.constantFrom(...kinds),
        by: fc.constantFrom('vehicle', 'lane'),
        salt: fc.nat(50),
        from: inputsAmong([...sources, ...names.slice(0, index)]),
      }),
    );
    const sinks = fc.record({ all: fc.constant(names), some: inputsAmong([...sources, ...names]) });
    return fc.record({ sources: fc.constant(sources), services: fc.tuple(...services), sinks });
  });

export function moduleOf({ kind }: ModelService) {
  const file = (STATELESS as readonly string[]).includes(kind) ? 'stateless.ts' : 'keyed.ts';
  return fileURLToPath(new URL(file, import.meta.url));
}

export function workflowOf(graph: ModelGraph, source: (name: string) => object, replicas: number[]) {
  const services = graph.services.map((service, index) => {
    const { name, from, ...params } = service;
    return [name, { from, params, module: moduleOf(service), replicas: replicas[index % replicas.length] }];
  });
  const sinks = Object.entries(graph.sinks).map(([name, from]) => [
    name,
    { from, type: 'file', path: `${name}.ndjson` },
  ]);
  return JSON.stringify({
    sources: Object.fromEntries(graph.sources.map((name) => [name, source(name)])),
    services: Object.fromEntries(services),
    sinks: Object.fromEntries(sinks),
  });
}

/** A small linear congruential generator, so that a failing case can be run again. */
export function seeded(seed: number) {
  let state = seed >>> 0;
  return (below: number) => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0;
    return Math.floor((state / 2 ** 32) * below);
  };
}
