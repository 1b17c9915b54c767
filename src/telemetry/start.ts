/**
 * Reads the OTEL_ variables and starts telemetry. The SDK would by default send to localhost, so it is loaded, and
 * each signal sent, only when a variable asks for that.
 */

import { ContraflowError, messageOf } from '../base/errors.js';
import { type Logger, silentLogger } from './logger.js';
import type { Metric } from './metrics.js';
import type { Protocol, Telemetry, TelemetrySettings } from './sdk.js';

const DEFAULT_TRACE_RATE = 10;
const MAX_TRACE_RATE = 1000;
const PROTOCOLS = ['http/protobuf', 'http/json', 'grpc'] as const;
/** Standard, but not supported. Whoever names only these has not asked for OTLP. */
const OTHER_EXPORTERS = ['console', 'logging', 'otlp/stdout', 'prometheus', 'zipkin', 'jaeger'];

type Signal = 'TRACES' | 'METRICS';
type Warn = (warning: string) => void;

/** Telemetry never keeps a workflow from running: a setting that cannot be followed is a warning. */
export async function startTelemetry(
  collect: () => Metric[],
  log: Logger = silentLogger,
): Promise<Telemetry | undefined> {
  const warnings = new Set<string>();
  const settings = settingsFrom(process.env, (warning) => warnings.add(warning));
  for (const warning of warnings) log.warn({}, warning);
  if (!settings) return undefined;
  const { startSdk } = await import('./sdk.js');
  return startSdk(settings, collect, log).catch((error) => {
    log.warn({ problem: messageOf(error) }, 'No telemetry is sent, as the OTEL_ variables cannot be followed');
    return undefined;
  });
}

/** As the OpenTelemetry specification has it, a choice is read in any case, and an empty or unknown one is as if unset. */
export function settingsFrom(env: NodeJS.ProcessEnv, warn: Warn): TelemetrySettings | undefined {
  if (choiceOf(env, 'OTEL_SDK_DISABLED', ['true', 'false'], warn) === 'true') return undefined;
  const [traces, metrics] = [protocolOf(env, 'TRACES', warn), protocolOf(env, 'METRICS', warn)];
  if (!traces && !metrics) return undefined;
  const given = read(env, 'CONTRAFLOW_TRACE_RATE');
  const traceRate = Number(given ?? DEFAULT_TRACE_RATE);
  if (Number.isInteger(traceRate) && traceRate >= 0 && traceRate <= MAX_TRACE_RATE)
    return { traces, metrics, traceRate };
  const wanted = `a whole number from 0 to ${MAX_TRACE_RATE}`;
  throw new ContraflowError('BAD_REQUEST', `CONTRAFLOW_TRACE_RATE must be ${wanted}, not "${given}"`);
}

function protocolOf(env: NodeJS.ProcessEnv, signal: Signal, warn: Warn): Protocol | undefined {
  const variables = (setting: string): string[] => [
    `OTEL_EXPORTER_OTLP_${signal}_${setting}`,
    `OTEL_EXPORTER_OTLP_${setting}`,
  ];
  const endpoint = variables('ENDPOINT').find((name) => read(env, name));
  if (!(choosesOtlp(env, signal, warn) ?? endpoint)) return undefined;
  const [own, shared] = variables('PROTOCOL');
  const protocol = choiceOf(env, own, PROTOCOLS, warn) ?? choiceOf(env, shared, PROTOCOLS, warn) ?? PROTOCOLS[0];
  const url = endpoint && read(env, endpoint);
  if (!url || protocol === 'grpc' || (/^https?:\/\//i.test(url) && URL.canParse(url))) return protocol;
  // The SDK would fall back to localhost. The value is not shown, since it may hold a password.
  warn(`${endpoint} is not a URL such as http://collector:4318, so nothing is sent to it`);
  return undefined;
}

/** Whether the signal's list of exporters has OTLP, if it names any exporter at all. */
function choosesOtlp(env: NodeJS.ProcessEnv, signal: Signal, warn: Warn): boolean | undefined {
  const variable = `OTEL_${signal}_EXPORTER`;
  let chosen: boolean | undefined;
  for (const given of read(env, variable)?.split(',') ?? []) {
    const name = given.trim().toLowerCase();
    if (name === 'otlp') chosen = true;
    else if (name === 'none' || OTHER_EXPORTERS.includes(name)) chosen ??= false;
    if (['otlp', 'none', ''].includes(name)) continue;
    const instead = name === 'prometheus' ? "Prometheus can scrape the API's /metrics" : 'it may be otlp or none';
    warn(`"${given.trim()}" in ${variable} is ignored; ${instead}`);
  }
  return chosen;
}

function choiceOf<T extends string>(
  env: NodeJS.ProcessEnv,
  name: string,
  choices: readonly T[],
  warn: Warn,
): T | undefined {
  const given = read(env, name);
  const choice = choices.find((it) => it === given?.toLowerCase());
  if (given && !choice) warn(`"${given}" in ${name} is ignored; it may be one of ${choices.join(', ')}`);
  return choice;
}

function read(env: NodeJS.ProcessEnv, name: string): string | undefined {
  return env[name]?.trim() || undefined;
}
