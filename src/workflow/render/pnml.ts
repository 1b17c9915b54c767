/** The 2009 grammar of the Petri Net Markup Language, for place/transition nets. */
import { type Diagram, visible } from './diagram.js';
import { type PetriNet, petriNetOf } from './petri-net.js';

const GRAMMAR = 'http://www.pnml.org/version-2009/grammar';
const SPACING = { x: 160, y: 100 };

interface Arc {
  source: string;
  target: string;
  weight: number;
}

export function toPnml(diagram: Diagram): string {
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
function positionsOf({ places, transitions }: PetriNet, arcs: Arc[]): Map<string, string> {
  // The idle places close the only cycles. Each shares a column with its busy place.
  const idle = new Set(places.filter(({ name }) => name.endsWith(' idle')).map(({ id }) => id));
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
