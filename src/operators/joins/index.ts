export { fromInput } from './from-input.js';
export { type IntervalJoinOptions, intervalJoin } from './interval-join.js';
export { type LatestJoinOptions, latestJoin } from './latest-join.js';
export { type LookupOptions, lookup } from './lookup.js';
export type { Joined, JoinOptions, Side } from './sides.js';
