export { type Aggregate, aggregates } from './aggregates.js';
export { type CountWindowOptions, countWindow } from './count-window.js';
export type { ClockOptions } from './holding.js';
export { hoppingWindow } from './hopping-window.js';
export { sessionWindow } from './session-window.js';
export type { TimeWindowOptions, WindowResult } from './time-window.js';
export { tumblingWindow } from './tumbling-window.js';
