import '../../src/app/connectors.js';
import { expect, test } from 'vitest';
import { diagramOf, RENDERERS } from '../../src/workflow/diagram.js';
import { parseWorkflow } from '../../src/workflow/parse.js';

const { spec } = parseWorkflow(
  `
sources: { in: { type: http } }
services:
  end: { from: in, use: trips, replicas: { min: 2, max: 4 } }
sinks:
  all: { type: stdout, from: [end] }
  late: { type: stdout, from: [end.late] }
  some: { type: stdout, from: [{ node: end, share: 30% }] }`,
  { file: 'fleet.yaml' },
);

test('Mermaid draws each node and edge, also one named by a keyword', () => {
  expect(RENDERERS.mermaid(diagramOf(spec)).split('\n  ')).toEqual([
    'flowchart LR',
    'n0(["in<br>http"])',
    'n1["end<br>replicas: 2 to 4"]',
    'n2[("all<br>stdout")]',
    'n3[("late<br>stdout")]',
    'n4[("some<br>stdout")]',
    'n0 --> n1',
    'n1 --> n2',
    'n1 -.->|"late"| n3',
    'n1 -->|"30% by vehicle"| n4',
  ]);
});

test('DOT shows running sizes and dashes a side output', () => {
  const dot = RENDERERS.dot(diagramOf(spec, { end: 3 }));
  expect(dot).toContain('n1 [label="end\\nreplicas: 3"');
  expect(dot).toContain('n1 -> n3 [label="late", style=dashed];');
});

test.each([
  ['mermaid', '"a#34;#92;#60;#38; ä<br>"'],
  ['dot', '"a\\"\\\\<&amp; ä\\n"'],
  ['pnml', '<text>a"\\&#60;&#38; ä delivers</text>'],
])('%s escapes names', (format, escaped) => {
  const node = { name: 'a"\\<&\0ä', kind: 'sink', details: [''], from: [], replicas: 0 };
  expect(RENDERERS[format]({ name: 'w', nodes: [node] })).toContain(escaped);
});

test('the PNML net plays the workflow: a pool of 2 takes two records at once, and each reaches its readers', () => {
  const xml = RENDERERS.pnml(diagramOf(spec));
  const all = (pattern) => [...xml.matchAll(pattern)].map((match) => match.slice(1));
  const ids = all(/ id="(\w+)"/g).flat();
  expect(new Set(ids).size).toBe(ids.length);
  const names = Object.fromEntries(all(/<(?:place|transition) id="(\w+)"><name><text>(.*?)</g));
  const arcs = all(/source="(\w+)" target="(\w+)"/g).map((ends) => ends.map((id) => names[id]));
  const marking = Object.fromEntries(
    all(/<place id="(\w+)">(.*)/g).map(([id, rest]) => [names[id], Number(/Marking><text>(\d+)/.exec(rest)?.[1] ?? 0)]),
  );
  for (const [from, to] of arcs) expect(from in marking).not.toBe(to in marking);
  const fire = (transition) => {
    const inputs = arcs.filter(([, to]) => to === transition).map(([from]) => from);
    if (inputs.some((place) => marking[place] === 0)) return false;
    for (const place of inputs) marking[place]--;
    for (const [from, to] of arcs) if (from === transition) marking[to]++;
    return true;
  };
  const thrice = (transition) => Array(3).fill(transition).map(fire);
  thrice('in receives');
  expect(thrice('end takes')).toEqual([true, true, false]);
  const steps = ['end emits', 'end.late emits', 'end takes', 'end emits', 'end 30% to some', 'end untaken'];
  expect(steps.filter(fire)).toEqual(steps);
  expect(Object.fromEntries(Object.entries(marking).filter(([, tokens]) => tokens > 0))).toEqual({
    'end idle': 2,
    'all queue': 2,
    'late queue': 1,
    'some queue': 1,
  });
});
