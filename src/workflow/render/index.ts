import { toDot } from './dot.js';
import { toMermaid } from './mermaid.js';
import { toPnml } from './pnml.js';

export const RENDERERS = { mermaid: toMermaid, dot: toDot, pnml: toPnml };
