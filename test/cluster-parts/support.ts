import '../../src/app/connectors.js';
import type { KafkaMessage } from '../../src/kafka/session.js';
import type { Outgoing } from '../../src/kafka/writers.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import type { Plan } from '../../src/workflow/plan.js';
import { nextPlan } from '../../src/workflow/plan-next.js';

/** A service is keyed if its name starts with `keyed`, and waits if it starts with `slow`. */
export function planOf(workflow: { services?: Record<string, object>; [key: string]: unknown }, previous?: Plan): Plan {
  const names = Object.keys(workflow.services ?? {});
  const each = <T>(value: (name: string) => T) => Object.fromEntries(names.map((name) => [name, value(name)]));
  const written = {
    name: 'fleet',
    cluster: { brokers: ['127.0.0.1:9092'] },
    scheduling: { sites: { cloud: {}, edge: {} } },
    sources: { in: { type: 'http' } },
    ...workflow,
    services: each((name) => ({ module: `./${name}.ts`, ...workflow.services?.[name] })),
  };
  const { spec } = parseWorkflow(JSON.stringify(written), { file: '/fleet/workflow.json' });
  const described = each((name) => ({
    version: '1',
    keyed: name.startsWith('keyed'),
    concurrency: name.startsWith('slow') ? 1 : 0,
    states: [],
    migrates: [],
  }));
  return nextPlan(previous, { spec, bundles: each((name) => name) }, described);
}

/** The message as a consumer would get it. */
export function stored({ topic, partition = 0, key, value }: Outgoing, offset: number): KafkaMessage {
  return { topic, partition, offset, key: key === undefined ? null : Buffer.from(key), value, timestamp: 0 };
}
