import type { TestProject } from 'vitest/node';
import { startKafka } from './broker.js';

declare module 'vitest' {
  interface ProvidedContext {
    kafka: string;
  }
}

/** One Kafka for all the tests that do not restart it: the one that KAFKA_BROKERS names, or else a new one. */
export default async function setUp(project: TestProject) {
  const broker = process.env.KAFKA_BROKERS ? undefined : await startKafka();
  project.provide('kafka', broker?.address ?? (process.env.KAFKA_BROKERS as string));
  return () => broker?.stop();
}
