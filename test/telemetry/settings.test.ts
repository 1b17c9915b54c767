import { expect, it } from 'vitest';
import { settingsFrom } from '../../src/telemetry/start.js';

const ENDPOINT = { OTEL_EXPORTER_OTLP_ENDPOINT: 'http://127.0.0.1:4318' };
const USUAL = 'http/protobuf';
const OFF = undefined;

it.each<[Record<string, string>, string | undefined, string | undefined, string?]>([
  [{}, USUAL, USUAL],
  [{ OTEL_EXPORTER_OTLP_ENDPOINT: ' ', OTEL_SERVICE_NAME: 'x' }, OFF, OFF],
  [{ OTEL_EXPORTER_OTLP_ENDPOINT: '', OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: 'http://127.0.0.1:1/t' }, USUAL, OFF],
  [{ OTEL_EXPORTER_OTLP_ENDPOINT: '', OTEL_METRICS_EXPORTER: 'otlp' }, OFF, USUAL],
  [{ OTEL_SDK_DISABLED: 'TRUE' }, OFF, OFF],
  [{ OTEL_SDK_DISABLED: '1' }, USUAL, USUAL, '"1" in OTEL_SDK_DISABLED'],
  [{ OTEL_METRICS_EXPORTER: 'None', OTEL_TRACES_EXPORTER: '' }, USUAL, OFF],
  [{ OTEL_TRACES_EXPORTER: ' OTLP ,', OTEL_METRICS_EXPORTER: ',' }, USUAL, USUAL],
  [{ OTEL_TRACES_EXPORTER: 'console' }, OFF, USUAL, '"console" in OTEL_TRACES_EXPORTER'],
  [{ OTEL_TRACES_EXPORTER: 'zipkin,otlp' }, USUAL, USUAL, '"zipkin" in OTEL_TRACES_EXPORTER'],
  [{ OTEL_METRICS_EXPORTER: 'prometheus' }, USUAL, OFF, '/metrics'],
  [{ OTEL_METRICS_EXPORTER: 'otpl' }, USUAL, USUAL, '"otpl" in OTEL_METRICS_EXPORTER'],
  [{ OTEL_EXPORTER_OTLP_ENDPOINT: '', OTEL_METRICS_EXPORTER: 'otpl' }, OFF, OFF, '"otpl"'],
  [{ OTEL_EXPORTER_OTLP_PROTOCOL: 'GRPC', OTEL_EXPORTER_OTLP_METRICS_PROTOCOL: 'http/json' }, 'grpc', 'http/json'],
  [{ OTEL_EXPORTER_OTLP_PROTOCOL: 'grpc', OTEL_EXPORTER_OTLP_TRACES_PROTOCOL: 'udp' }, 'grpc', 'grpc', '"udp"'],
  [{ OTEL_EXPORTER_OTLP_PROTOCOL: 'http' }, USUAL, USUAL, '"http" in OTEL_EXPORTER_OTLP_PROTOCOL'],
  [{ OTEL_EXPORTER_OTLP_ENDPOINT: 'collector:4318' }, OFF, OFF, 'OTEL_EXPORTER_OTLP_ENDPOINT is not a URL'],
])('%j sends traces by %s and metrics by %s', (env, traces, metrics, warning) => {
  const warnings = new Set<string>();
  const settings = settingsFrom({ ...ENDPOINT, ...env }, (text) => warnings.add(text));
  expect(settings).toEqual(traces || metrics ? { traces, metrics, traceRate: 10 } : undefined);
  expect([...warnings]).toEqual(warning ? [expect.stringContaining(warning)] : []);
});

it('refuses a trace rate that is no number', () => {
  expect(() => settingsFrom({ ...ENDPOINT, CONTRAFLOW_TRACE_RATE: 'all' }, () => {})).toThrow(
    'CONTRAFLOW_TRACE_RATE must be',
  );
});
