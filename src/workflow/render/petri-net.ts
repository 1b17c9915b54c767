/**
 * A workflow as a place/transition net. Each service and sink has a place for its queue, and each replica is a token
 * that moves between its service's `idle` and `busy` places. One record in gives one record out.
 */
import { outputName, percent, SLOTS, slotsOf } from '../edges.js';
import type { Diagram, DiagramNode } from './diagram.js';

export interface Place {
  id: string;
  name: string;
  tokens: number;
}

export interface Transition {
  id: string;
  name: string;
  /** Ids of places. One that is listed twice has an arc of weight 2. */
  takes: string[];
  gives: string[];
}

export interface PetriNet {
  places: Place[];
  transitions: Transition[];
}

export function petriNetOf({ nodes }: Diagram): PetriNet {
  const net: PetriNet = { places: [], transitions: [] };
  const place = (name: string, tokens = 0): string => {
    net.places.push({ id: `p${net.places.length}`, name, tokens });
    return `p${net.places.length - 1}`;
  };
  const transition = (name: string, takes: string[], gives: string[]): void => {
    net.transitions.push({ id: `t${net.transitions.length}`, name, takes, gives });
  };
  const readers = nodes.filter(({ kind }) => kind !== 'source');
  const queues = new Map(readers.map((node) => [node, place(`${node.name} queue`)]));
  const edges = readers.flatMap((node) =>
    node.from.map((edge) => ({ edge, reader: node.name, queue: queues.get(node) as string })),
  );

  /** Where a record of one output goes: to every whole reader, and to one of those that share it. */
  const targetsOf = (output: string): string[] => {
    const reading = edges.filter(({ edge }) => outputName(edge) === output);
    const copies = reading.filter(({ edge }) => edge.share === undefined).map(({ queue }) => queue);
    const sharing = reading.filter(({ edge }) => edge.share !== undefined);
    if (sharing.length === 0) return copies;
    const choice = place(`${output} split`);
    for (const { edge, reader, queue } of sharing) {
      transition(`${output} ${percent(edge.share ?? 1)} to ${reader}`, [choice], [queue]);
    }
    const untaken = SLOTS - sharing.reduce((sum, { edge }) => sum + slotsOf(edge), 0);
    // Each share is rounded down by less than a slot.
    if (untaken >= sharing.length) transition(`${output} untaken`, [choice], []);
    return [...copies, choice];
  };

  const pool = (node: DiagramNode, queue: string): void => {
    const idle = place(`${node.name} idle`, node.replicas);
    const busy = place(`${node.name} busy`);
    transition(`${node.name} takes`, [queue, idle], [busy]);
    const outputs = edges.filter(({ edge }) => edge.node === node.name).map(({ edge }) => outputName(edge));
    for (const output of new Set([node.name, ...outputs])) {
      transition(`${output} emits`, [busy], [idle, ...targetsOf(output)]);
    }
  };

  for (const node of nodes) {
    const queue = queues.get(node);
    if (queue === undefined) transition(`${node.name} receives`, [], targetsOf(node.name));
    else if (node.kind === 'sink') transition(`${node.name} delivers`, [queue], []);
    else pool(node, queue);
  }
  return net;
}
