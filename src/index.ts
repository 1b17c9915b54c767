export type { Duration } from './duration.js';
export type { KeyContext, Migration, Params, PipelineContext, ServiceDefinition } from './operators/service.js';
export { defineService } from './operators/service.js';
export type { VehicleFix } from './operators/vehicle-fix.js';
