/**
 * Draws a workflow as Mermaid, as Graphviz DOT, or as a Petri net in PNML. A diagram holds names and counts but no
 * settings, as those may be secret.
 */

import { typeLabel } from './connectors.js';
import { outputName, percent, SLOTS, sharedBy, slotsOf } from './graph.js';
import { rangeText } from './plan-diff.js';
import { type EdgeSpec, namesItsInputs, type WorkflowSpec } from './spec.js';

export const RENDERERS = { mermaid: toMermaid, dot: toDot, pnml: toPnml };

export interface DiagramNode {
  name: string;
  kind: 'source' | 'table' | 'service' | 'sink';
  /** The lines below its name. */
  details: string[];
  from: EdgeSpec[];
  /** The tables that a service reads, if it reads any. */
  tables?: string[];
  /** It is a query, whose text names its inputs. */
  query?: boolean;
  /** 0 for all but a service. */
  replicas: number;
}

export interface Diagram {
  name: string;
  nodes: DiagramNode[];
}

interface Arrow {
  /** Indices of nodes, which serve as ids: a name may be a keyword of the format. */
  from: number;
  to: number;
  label: string;
  /** It carries a side output, or the rows of a table. */
  side: boolean;
}

/** `running` gives each service's replicas now. Without it, a pool has the fewest that it may have. */
export function diagramOf(spec: WorkflowSpec, running?: Record<string, number>): Diagram {
  const sources = Object.entries(spec.sources).map(
    ([name, source]): DiagramNode => ({ name, kind: 'source', details: [typeLabel(source)], from: [], replicas: 0 }),
  );
  const tables = Object.entries(spec.tables ?? {}).map(
    ([name, table]): DiagramNode => ({ name, kind: 'table', details: [typeLabel(table)], from: [], replicas: 0 }),
  );
  const services = Object.entries(spec.services).map(([name, service]): DiagramNode => {
    const { from, tables, replicas: range, site } = service;
    const size = `replicas: ${running?.[name] ?? rangeText(range)}`;
    const details = site === undefined ? [size] : [size, `site: ${site}`];
    return {
      name,
      kind: 'service',
      details,
      from,
      ...(tables && { tables }),
      ...(namesItsInputs(service) && { query: true }),
      replicas: running?.[name] ?? range?.min ?? 1,
    };
  });
  const sinks = Object.entries(spec.sinks).map(
    ([name, sink]): DiagramNode => ({ name, kind: 'sink', details: [typeLabel(sink)], from: sink.from, replicas: 0 }),
  );
  return { name: spec.name, nodes: [...sources, ...tables, ...services, ...sinks] };
}

function arrowsOf({ nodes }: Diagram): Arrow[] {
  const indices = new Map(nodes.map(({ name }, index) => [name, index]));
  return nodes.flatMap(({ from, tables = [] }, to) => [
    ...from.map((edge) => {
      const share = edge.share && `${percent(edge.share)} by ${sharedBy(edge)}`;
      const label = [edge.output, edge.as && `as ${edge.as}`, share].filter(Boolean).join(', ');
      return { from: indices.get(edge.node) as number, to, label, side: edge.output !== undefined };
    }),
    ...tables.map((table) => ({ from: indices.get(table) as number, to, label: '', side: true })),
  ]);
}

/** No format can show a control character, and XML cannot hold one. */
function visible(text: string): string {
  return text.toWellFormed().replace(/[\p{Cc}\uFFFE\uFFFF]/gu, ' ');
}

const BRACKETS = { source: ['([', '])'], table: ['[[', ']]'], service: ['[', ']'], sink: ['[(', ')]'] };

function toMermaid(diagram: Diagram): string {
  const nodes = diagram.nodes.map(({ name, kind, details }, index) => {
    const [open, close] = BRACKETS[kind];
    return `  n${index}${open}"${[name, ...details].map(escaped).join('<br>')}"${close}`;
  });
  const arrows = arrowsOf(diagram).map(
    ({ from, to, label, side }) => `  n${from} ${side ? '-.->' : '-->'}${label && `|"${escaped(label)}"|`} n${to}`,
  );
  return ['flowchart LR', ...nodes, ...arrows].join('\n');
}

/** A label is read as Markdown and as HTML, so a sign goes in as its code. */
function escaped(text: string): string {
  return visible(text).replace(/[^\p{L}\p{M}\p{N} ,.:%-]|%(?=%)/gu, (sign) => `#${sign.codePointAt(0)};`);
}

const SHAPES = {
  source: 'shape=ellipse',
  table: 'shape=tab',
  service: 'shape=box, style=rounded',
  sink: 'shape=cylinder',
};

function toDot(diagram: Diagram): string {
  const nodes = diagram.nodes.map(
    ({ name, kind, details }, index) => `  n${index} [label=${quoted(name, ...details)}, ${SHAPES[kind]}];`,
  );
  const arrows = arrowsOf(diagram).map(({ from, to, label, side }) => {
    const settings = [label && `label=${quoted(label)}`, side && 'style=dashed'].filter(Boolean).join(', ');
    return `  n${from} -> n${to}${settings && ` [${settings}]`};`;
  });
  const look = ['  rankdir=LR;', '  node [fontname="Helvetica"];', '  edge [fontname="Helvetica", fontsize=11];'];
  return [`digraph ${quoted(diagram.name)} {`, ...look, ...nodes, ...arrows, '}'].join('\n');
}

/** Graphviz reads HTML entities even in a plain label. */
function quoted(...lines: string[]): string {
  return `"${lines.map((line) => visible(line).replace(/["\\]/g, '\\$&').replaceAll('&', '&amp;')).join('\\n')}"`;
}

interface Place {
  id: string;
  name: string;
  tokens: number;
}

interface Transition {
  id: string;
  name: string;
  /** Ids of places. One that is listed twice has an arc of weight 2. */
  takes: string[];
  gives: string[];
}

interface PetriNet {
  places: Place[];
  transitions: Transition[];
  /** The ids of the places where idle replicas wait. */
  idle: Set<string>;
}

/**
 * The workflow as a place/transition net. Each service and sink has a place for its queue, and each replica is a token
 * that moves between its service's idle and busy places. One record in gives one record out. No record passes a table.
 */
function petriNetOf(diagram: Diagram): PetriNet {
  const nodes = diagram.nodes.filter(({ kind }) => kind !== 'table');
  const net: PetriNet = { places: [], transitions: [], idle: new Set() };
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
    net.idle.add(idle);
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

/** The 2009 grammar of the Petri Net Markup Language. */
const GRAMMAR = 'http://www.pnml.org/version-2009/grammar';
const SPACING = { x: 160, y: 100 };

interface Arc {
  source: string;
  target: string;
  weight: number;
}

function toPnml(diagram: Diagram): string {
  const net = petriNetOf(diagram);
  const arcs = arcsOf(net);
  const positions = positionsOf(net, arcs);
  const shown = (id: string, name: string): string => `${label('name', name)}<graphics>${positions.get(id)}</graphics>`;
  const elements = [
    ...net.places.map(
      ({ id, name, tokens }) =>
        `<place id="${id}">${shown(id, name)}${tokens > 0 ? label('initialMarking', tokens) : ''}</place>`,
    ),
    ...net.transitions.map(({ id, name }) => `<transition id="${id}">${shown(id, name)}</transition>`),
    ...arcs.map(
      ({ source, target, weight }, index) =>
        `<arc id="a${index}" source="${source}" target="${target}">${weight > 1 ? label('inscription', weight) : ''}</arc>`,
    ),
  ];
  return [
    '<?xml version="1.0" encoding="UTF-8"?>',
    `<pnml xmlns="${GRAMMAR}/pnml">`,
    `  <net id="net" type="${GRAMMAR}/ptnet">`,
    `    ${label('name', diagram.name)}`,
    '    <page id="page">',
    ...elements.map((element) => `      ${element}`),
    '    </page>',
    '  </net>',
    '</pnml>',
  ].join('\n');
}

function label(tag: string, value: string | number): string {
  const text = visible(String(value)).replace(/[&<>]/g, (sign) => `&#${sign.codePointAt(0)};`);
  return `<${tag}><text>${text}</text></${tag}>`;
}

function arcsOf({ transitions }: PetriNet): Arc[] {
  const weighed = (places: string[]): [string, number][] =>
    [...new Set(places)].map((place) => [place, places.filter((other) => other === place).length]);
  return transitions.flatMap(({ id, takes, gives }) => [
    ...weighed(takes).map(([source, weight]) => ({ source, target: id, weight })),
    ...weighed(gives).map(([target, weight]) => ({ source: id, target, weight })),
  ]);
}

/** Editors pile up nodes that have no position. Each stands one column right of the furthest that leads to it. */
function positionsOf({ places, transitions, idle }: PetriNet, arcs: Arc[]): Map<string, string> {
  // The idle places close the only cycles. Each shares a column with its busy place.
  const columns = new Map<string, number>();
  const columnOf = (id: string): number => {
    if (!columns.has(id)) {
      const before = idle.has(id)
        ? arcs.filter(({ source }) => source === id).map(({ target }) => target)
        : arcs.filter(({ source, target }) => target === id && !idle.has(source)).map(({ source }) => source);
      columns.set(id, 1 + Math.max(0, ...before.map(columnOf)));
    }
    return columns.get(id) as number;
  };
  const rows: number[] = [];
  return new Map(
    [...places, ...transitions].map(({ id }) => {
      const column = columnOf(id);
      rows[column] = (rows[column] ?? 0) + 1;
      return [id, `<position x="${column * SPACING.x}" y="${rows[column] * SPACING.y}"/>`];
    }),
  );
}
