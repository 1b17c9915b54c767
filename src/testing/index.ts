export type { DeadLetter } from '../runtime/engine/dead-letter.js';
export { type SendOptions, ServiceDriver, type ServiceOptions, testService } from './service-driver.js';
export { type MessageOptions, testWorkflow, WorkflowDriver } from './workflow-driver.js';
