/**
 * Reads the OTEL_ variables and starts telemetry. The SDK would by default send to localhost, so it is loaded, and
 * each signal sent, only when a variable asks for that.
 */

import { ContraflowError, messageOf } from '../base/errors.js';
import type { Logger } from './logger.js';
import type { Metric, Protocol, Telemetry, TelemetrySettings } from './sdk.js';

const DEFAULT_TRACE_RATE = 10;
const MAX_TRACE_RATE = 1000;
const PROTOCOLS = ['http/protobuf', 'http/json', 'grpc'] as const;
/** Standard, but not supported. Whoever names only these has not asked for OTLP. */
const OTHER_EXPORTERS = ['console', 'logging', 'otlp/stdout', 'prometheus', 'zipkin', 'jaeger'];

/** Telemetry never keeps a workflow from running: a setting that cannot be followed is a warning. */
export async function startTelemetry(collect: () => Metric[], log: Logger): Promise<Telemetry | undefined> {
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
export function settingsFrom(env: NodeJS.ProcessEnv, warn: (warning: string) => void): TelemetrySettings | undefined {
  const read = (name: string): string | undefined => env[name]?.trim() || undefined;

  function choiceOf<T extends string>(name: string, choices: readonly T[]): T | undefined {
    const given = read(name);
    const choice = choices.find((it) => it === given?.toLowerCase());
    if (given && !choice) warn(`"${given}" in ${name} is ignored; it may be one of ${choices.join(', ')}`);
    return choice;
  }

  /** Whether a list of exporters has OTLP, if it names any exporter at all. */
  function choosesOtlp(variable: string): boolean | undefined {
    let chosen: boolean | undefined;
    for (const given of read(variable)?.split(',') ?? []) {
      const name = given.trim().toLowerCase();
      if (name === 'otlp') chosen = true;
      else if (name === 'none' || OTHER_EXPORTERS.includes(name)) chosen ??= false;
      if (['otlp', 'none', ''].includes(name)) continue;
      const instead = name === 'prometheus' ? "Prometheus can scrape the API's /metrics" : 'it may be otlp or none';
      warn(`"${given.trim()}" in ${variable} is ignored; ${instead}`);
    }
    return chosen;
  }

  function protocolOf(signal: 'TRACES' | 'METRICS'): Protocol | undefined {
    const [own, shared] = [`OTEL_EXPORTER_OTLP_${signal}`, 'OTEL_EXPORTER_OTLP'];
    const endpoint = [`${own}_ENDPOINT`, `${shared}_ENDPOINT`].find(read);
    if (!(choosesOtlp(`OTEL_${signal}_EXPORTER`) ?? endpoint)) return undefined;
    const protocol =
      choiceOf(`${own}_PROTOCOL`, PROTOCOLS) ?? choiceOf(`${shared}_PROTOCOL`, PROTOCOLS) ?? PROTOCOLS[0];
    const url = endpoint && read(endpoint);
    if (!url || protocol === 'grpc' || (/^https?:\/\//i.test(url) && URL.canParse(url))) return protocol;
    // The SDK would fall back to localhost. The value is not shown, since it may hold a password.
    warn(`${endpoint} is not a URL such as http://collector:4318, so nothing is sent to it`);
    return undefined;
  }

  if (choiceOf('OTEL_SDK_DISABLED', ['true', 'false']) === 'true') return undefined;
  const [traces, metrics] = [protocolOf('TRACES'), protocolOf('METRICS')];
  return traces || metrics ? { traces, metrics, traceRate: traceRateOf(read('CONTRAFLOW_TRACE_RATE')) } : undefined;
}

function traceRateOf(given: string | undefined): number {
  const rate = Number(given ?? DEFAULT_TRACE_RATE);
  if (Number.isInteger(rate) && rate >= 0 && rate <= MAX_TRACE_RATE) return rate;
  const wanted = `a whole number from 0 to ${MAX_TRACE_RATE}`;
  throw new ContraflowError('BAD_REQUEST', `CONTRAFLOW_TRACE_RATE must be ${wanted}, not "${given}"`);
}
