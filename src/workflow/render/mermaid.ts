import { arrowsOf, type Diagram, visible } from './diagram.js';

const BRACKETS = { source: ['([', '])'], service: ['[', ']'], sink: ['[(', ')]'] };

export function toMermaid(diagram: Diagram): string {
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
