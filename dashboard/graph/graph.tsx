import type { VNode } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import type { Change } from '../changes/requests.js';
import { amount } from '../format.js';
import type { Live } from '../live.js';
import { bottleneckOf, edgeRate, nodesOf } from './figures.js';
import { draw, edgeId } from './layout.js';
import { GraphNode } from './node.js';
import { SIDES, usePanning } from './use-panning.js';

/** Below the first, text is too small to read, and the graph scrolls. */
const SCALES = { least: 0.72, most: 1.15 };

interface Props {
  live: Live;
  selected?: string;
  onSelect(name: string): void;
  onChange?(change: Change): void;
}

export function Graph({ live: { graph, status, outRates, lettered }, selected, onSelect, onChange }: Props): VNode {
  const shape = JSON.stringify(graph.nodes.map(({ name, from, tables }) => [name, from, tables]));
  const { width, height, boxes, edges } = useMemo(() => draw(graph), [shape]);
  const figures = new Map(nodesOf(status).map((node) => [node.name, node]));
  const bottleneck = bottleneckOf(status);
  const [isFitted, setFitted] = useState(false);
  const ailing = status.faults?.find(({ node }) => node !== undefined && boxes.has(node))?.node;
  const { canvas, beyond, measure, pan } = usePanning(ailing, `${shape} ${isFitted}`);
  const least = isFitted ? 0 : SCALES.least;
  const size = {
    minWidth: `${width * least}px`,
    minHeight: `${height * least}px`,
    maxWidth: `${width * SCALES.most}px`,
    maxHeight: `${height * SCALES.most}px`,
  };
  return (
    <section class="card graph" aria-label="Graph">
      <header>
        <h2>Graph</h2>
        <span class={bottleneck.node ? 'note limits' : 'note'}>{bottleneck.text}</span>
        {(isFitted || beyond.length > 0) && (
          <button type="button" onClick={() => setFitted(!isFitted)}>
            {isFitted ? 'Enlarge' : 'Fit'}
          </button>
        )}
        {onChange && (
          <button type="button" onClick={() => onChange({ verb: 'insert', service: selected ?? '' })}>
            Insert a service
          </button>
        )}
      </header>
      <div class="frame">
        <div class="canvas" ref={canvas} onScroll={measure}>
          <svg viewBox={`0 0 ${width} ${height}`} style={size} aria-label="Records flow from top to bottom">
            {graph.nodes.flatMap((reader) =>
              reader.from.map((edge, index) => {
                const drawn = edges.get(edgeId(reader.name, index));
                const figure = figures.get(reader.name);
                const rate = edgeRate(edge, reader, figure && 'rate' in figure ? figure.rate : 0, outRates);
                const near = selected === reader.name || selected === edge.node;
                return (
                  <g key={edgeId(reader.name, index)} class={`edge${rate ? '' : ' idle'}${near ? ' near' : ''}`}>
                    <path d={drawn?.path} stroke-width={1 + Math.min(2.5, Math.log10(1 + (rate ?? 0)) * 0.6)} />
                    <text {...drawn?.label}>
                      {[edge.output, rate !== undefined && `${amount(rate)}/s`].filter(Boolean).join(' ')}
                    </text>
                  </g>
                );
              }),
            )}
            {graph.nodes.flatMap(({ name, tables = [] }) =>
              tables.map((table) => (
                <g
                  key={edgeId(name, table)}
                  class={`edge idle${selected === name || selected === table ? ' near' : ''}`}
                >
                  <path d={edges.get(edgeId(name, table))?.path} />
                </g>
              )),
            )}
            {graph.nodes.map(({ name, kind }) => {
              const [box, node] = [boxes.get(name), figures.get(name)];
              const marks = {
                limits: bottleneck.node === name,
                fault: status.faults?.find((fault) => fault.node === name),
                hasLetters: lettered.includes(name),
                selected: name === selected,
              };
              return box && node && <GraphNode key={name} {...{ box, node, kind, onSelect }} {...marks} />;
            })}
          </svg>
        </div>
        {beyond.map(([side, count]) => (
          <button
            key={side}
            type="button"
            class={`beyond ${side}-side`}
            aria-label={`${count} more at the ${side}`}
            onClick={() => pan(side)}
          >
            {SIDES[side].arrow} {count} more
          </button>
        ))}
      </div>
    </section>
  );
}
