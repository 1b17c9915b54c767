/** What needs neither Kafka nor its client. */
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { redact } from '../../src/base/redaction.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { decode } from '../sources/support.js';
import { cli } from '../support/cli.js';
import { scratch } from '../support/scratch.js';

const parse = (text: string) => parseWorkflow(text, { file: '/srv/fleet/w.yaml' }).spec;
const SOURCE = 'sources:\n  in:\n    type: kafka\n    topic: fixes\n';
const SINK = 'sources:\n  in: { type: http }\nsinks:\n  out:\n    type: kafka\n    from: in\n    topic: fixes\n';
const BROKERS = '    brokers: 127.0.0.1:9\n';

describe('a Kafka connector', () => {
  it('needs brokers or a cluster block', () => {
    expect(() => parse(SOURCE)).toThrow(/w\.yaml:2:3: sources\.in\.brokers is missing/);
    expect(() => parse(SINK)).toThrow(/w\.yaml:4:3: sinks\.out\.brokers is missing/);
    expect(parse(`${SOURCE}cluster: { brokers: k }`).sources.in).toMatchObject({ topic: ['fixes'], start: 'earliest' });
  });

  it("refuses settings that a sink on the cluster's Kafka would ignore", () => {
    expect(() => parse(`${SINK}    settings: { acks: 1 }\ncluster: { brokers: k }`)).toThrow(/:8:5: .*needs brokers/);
  });

  it('finds TLS files beside the workflow, and hides passwords', () => {
    const own = '    settings: { ssl.ca.location: probe, ssl.key.location: k.pem, sasl.password: open-sesame }\n';
    const spec = parse(`${SOURCE}${own}cluster: { brokers: k, settings: { ssl.ca.location: ../ca.pem } }`);
    expect(spec.sources.in.settings).toMatchObject({
      'ssl.ca.location': 'probe',
      'ssl.key.location': '/srv/fleet/k.pem',
    });
    expect(spec.cluster.settings).toEqual({ 'ssl.ca.location': '/srv/ca.pem' });
    expect(redact('with open-sesame')).toBe('with ***');
  });

  it('maps the key like any field, and tells a tombstone from an empty message', () => {
    const spec = parse(`${SOURCE}${BROKERS}    key: id\n    format: text\n    fields: { vehicle: id }`).sources.in;
    const messages = [
      { topic: 'bus-1', payload: '' },
      { topic: 'bus-2', payload: '', tombstone: true },
    ];
    expect(decode(spec, messages)).toMatchObject({ records: [{ vehicle: 'bus-1' }], skipped: ['tombstone'] });
  });

  it.each([
    ['check', SOURCE, /w\.yaml:3:5: Kafka needs/],
    ['run', SINK, /Kafka needs/],
  ])('makes `%s` give the install command when the client is missing', async (command, text, expected) => {
    const cwd = scratch({ 'w.yaml': text + BROKERS });
    const flags = command === 'run' ? ['--port', '0'] : [];
    const { code, stderr } = await cli([command, join(cwd, 'w.yaml'), ...flags], { cwd, env: { NODE_PATH: '' } });
    expect([code, stderr]).toEqual([1, expect.stringMatching(expected)]);
    expect(stderr).toContain('npm install node-rdkafka@3');
  });
});
