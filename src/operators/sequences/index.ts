export { type DedupeOptions, dedupe } from './dedupe.js';
export { onChange } from './on-change.js';
export { reorder } from './reorder.js';
export { type SilenceEvent, type SilenceOptions, silence } from './silence.js';
export { type SustainedEvent, type SustainedOptions, sustained } from './sustained.js';
export { withPrevious } from './with-previous.js';
