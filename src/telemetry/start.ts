/** The SDK is heavy, and by default sends to localhost. So it is loaded, and each signal sent, only when asked for. */
import { ContraflowError } from '../errors.js';
import type { RuntimeStatus } from '../runtime/handles.js';
import { type Logger, silentLogger } from './logger.js';

const DEFAULT_TRACE_RATE = 10;
const MAX_TRACE_RATE = 1000;
const PROTOCOLS = ['http/protobuf', 'http/json', 'grpc'] as const;

export type Protocol = (typeof PROTOCOLS)[number];

export interface Telemetry {
  /** Sends what is left, and waits only briefly for the collector. */
  stop(): Promise<void>;
}

export interface TelemetrySettings {
  /** Left out: that signal is not sent. */
  traces?: Protocol;
  metrics?: Protocol;
  traceRate: number;
}

export async function startTelemetry(
  status: () => RuntimeStatus | undefined,
  log: Logger = silentLogger,
): Promise<Telemetry | undefined> {
  const settings = settingsFrom(process.env);
  if (!settings) return undefined;
  const { startSdk } = await import('./sdk.js');
  return startSdk(settings, status, log);
}

export function settingsFrom(env: NodeJS.ProcessEnv): TelemetrySettings | undefined {
  if (read(env, 'OTEL_SDK_DISABLED')?.toLowerCase() === 'true') return undefined;
  const [traces, metrics] = [protocolOf(env, 'TRACES'), protocolOf(env, 'METRICS')];
  if (!traces && !metrics) return undefined;
  const traceRate = Number(read(env, 'CONTRAFLOW_TRACE_RATE') ?? DEFAULT_TRACE_RATE);
  if (Number.isInteger(traceRate) && traceRate >= 0 && traceRate <= MAX_TRACE_RATE)
    return { traces, metrics, traceRate };
  throw refusal(env, 'CONTRAFLOW_TRACE_RATE', `a whole number from 0 to ${MAX_TRACE_RATE}`);
}

function protocolOf(env: NodeJS.ProcessEnv, signal: 'TRACES' | 'METRICS'): Protocol | undefined {
  const variable = (setting: string): string | undefined =>
    [`OTEL_EXPORTER_OTLP_${signal}_${setting}`, `OTEL_EXPORTER_OTLP_${setting}`].find((name) => read(env, name));
  const [exporter, endpoint] = [read(env, `OTEL_${signal}_EXPORTER`), variable('ENDPOINT')];
  if (exporter === 'none' || (!exporter && !endpoint)) return undefined;
  if (exporter && exporter !== 'otlp') throw refusal(env, `OTEL_${signal}_EXPORTER`, 'otlp or none');
  const named = variable('PROTOCOL');
  const protocol = PROTOCOLS.find((it) => it === (named ? read(env, named) : PROTOCOLS[0]));
  if (!protocol) throw refusal(env, named as string, `one of ${PROTOCOLS.join(', ')}`);
  // The SDK would fall back to localhost. The value is not shown, since it may hold a password.
  const url = endpoint && read(env, endpoint);
  if (url && protocol !== 'grpc' && !(/^https?:\/\//i.test(url) && URL.canParse(url))) {
    throw new ContraflowError('BAD_REQUEST', `${endpoint} must be a URL, such as http://collector:4318`);
  }
  return protocol;
}

function read(env: NodeJS.ProcessEnv, name: string): string | undefined {
  return env[name]?.trim() || undefined;
}

function refusal(env: NodeJS.ProcessEnv, name: string, wanted: string): ContraflowError {
  return new ContraflowError('BAD_REQUEST', `${name} must be ${wanted}, not "${env[name]}"`);
}
