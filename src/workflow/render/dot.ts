import { arrowsOf, type Diagram, visible } from './diagram.js';

const SHAPES = { source: 'shape=ellipse', service: 'shape=box, style=rounded', sink: 'shape=cylinder' };

export function toDot(diagram: Diagram): string {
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
