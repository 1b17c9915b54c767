import { traitsOf, usesClusterKafka } from './connectors.js';
import type { PathProblem } from './graph.js';
import type { Reference, WrittenNode } from './outline.js';

/** A sink's file is its own: nothing else in the workflow writes or reads it. */
export function fileClashes(references: Reference[], workflowFile: string): PathProblem[] {
  const owners = new Map([[workflowFile, 'is this workflow file']]);
  for (const { kind, target, path } of references) {
    if (kind !== 'output' && kind !== 'use') owners.set(target, `"${path[1]}" reads`);
  }
  return references.flatMap(({ kind, target, path }) => {
    if (kind !== 'output' || target === '/dev/null') return [];
    const owner = owners.get(target);
    if (owner === undefined) {
      owners.set(target, `the sink "${path[1]}" writes too`);
      return [];
    }
    const hint = 'Give the sink a file of its own. One sink can take several inputs: from: [a, b]';
    return [{ path, message: `the sink "${path[1]}" writes ${target}, which ${owner}`, hint }];
  });
}

/** A broker disconnects a client when another connects with its id, so two such nodes would evict each other forever. */
export function clientIdClashes(nodes: WrittenNode[]): PathProblem[] {
  const clients = nodes.filter(({ keys }) => keys.clientId && keys.url);
  return clients.flatMap(({ section, name, keys }, index) => {
    const first = clients
      .slice(0, index)
      .find((other) => other.keys.clientId === keys.clientId && other.keys.url === keys.url);
    if (!first) return [];
    const message = `"${name}" and "${first.name}" connect to one broker with the same clientId`;
    return [{ path: [section, name, 'clientId'], message, hint: 'Give each its own, or leave clientId out.' }];
  });
}

export function kafkaWithoutBrokers(nodes: WrittenNode[], hasCluster: boolean): PathProblem[] {
  if (hasCluster) return [];
  return nodes.flatMap(({ section, name, keys }) => {
    if (section === 'services' || !usesClusterKafka(section, keys)) return [];
    const path = [section, name, traitsOf(section, keys).fallback?.setting as string];
    const hint = 'Give it an address such as kafka1:9092, or add a cluster block whose Kafka it then uses.';
    return [{ path, message: `${path.join('.')} is missing`, hint }];
  });
}
