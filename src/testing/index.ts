export type { DeadLetter } from '../runtime/engine/dead-letter.js';
export { loadSink, loadSource, type SuiteCase } from './connector-suite.js';
export { type SendOptions, ServiceDriver, type ServiceOptions, testService } from './service-driver.js';
export type { TestedQuery, TestedService } from './service-module.js';
export { type SinkHarness, sinkSuite } from './sink-suite.js';
export { type SourceHarness, sourceSuite } from './source-suite.js';
export type { TestRows } from './test-tables.js';
export { type MessageOptions, testWorkflow, WorkflowDriver, type WorkflowOptions } from './workflow-driver.js';
