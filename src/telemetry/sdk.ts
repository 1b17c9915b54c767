/** Sends traces and metrics by OTLP, through the OpenTelemetry SDK. It is heavy, so only `start.ts` loads it. */

import { setTimeout as sleep } from 'node:timers/promises';
import {
  DiagLogLevel,
  diag,
  type HrTime,
  ROOT_CONTEXT,
  SpanKind,
  SpanStatusCode,
  trace,
  ValueType,
} from '@opentelemetry/api';
import { getNumberFromEnv, millisToHrTime, parseTraceParent, setGlobalErrorHandler } from '@opentelemetry/core';
import {
  defaultResource,
  emptyResource,
  envDetector,
  hostDetector,
  resourceFromAttributes,
  serviceInstanceIdDetector,
} from '@opentelemetry/resources';
import {
  AggregationTemporality,
  DataPointType,
  type MetricData,
  type MetricProducer,
  PeriodicExportingMetricReader,
} from '@opentelemetry/sdk-metrics';
import { NodeSDK } from '@opentelemetry/sdk-node';
import { messageOf } from '../base/errors.js';
import type { Logger } from './logger.js';
import { preciseNow, sampling, setTracer, type Tracer } from './tracing.js';

const FLUSH_MS = 2000;
/** Failures that come closer together than this are one outage. */
const OUTAGE_GAP_MS = 600_000;
const CHOICES = /^OTEL_(TRACES_SAMPLER|EXPORTER_OTLP_\w*COMPRESSION)$/;
const KINDS = { consumer: SpanKind.CONSUMER, producer: SpanKind.PRODUCER };

/** A longer timer would fire at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const EXPORTERS = {
  'http/protobuf': () => import('@opentelemetry/exporter-metrics-otlp-proto'),
  'http/json': () => import('@opentelemetry/exporter-metrics-otlp-http'),
  grpc: () => import('@opentelemetry/exporter-metrics-otlp-grpc'),
};

export type Protocol = keyof typeof EXPORTERS;

export type Labels = Record<string, string>;

export interface Buckets {
  bounds: number[];
  /** One more than `bounds`, and not cumulative. */
  counts: number[];
  sum: number;
}

export type Metric = { name: string; help: string } & (
  | { type: 'counter' | 'gauge'; points: [Labels, number][] }
  | { type: 'histogram'; points: [Labels, Buckets][] }
);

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

export async function startSdk(
  { traces, metrics, traceRate }: TelemetrySettings,
  collect: () => Metric[],
  log: Logger,
): Promise<Telemetry> {
  const failed = logOnce(log);
  const quiet = (message: string): void => log.debug({}, `OpenTelemetry: ${message}`);
  const warn = (message: string): void => log.warn({}, `OpenTelemetry: ${message}`);
  const levels = { error: warn, warn, info: quiet, debug: quiet, verbose: quiet };
  diag.setLogger(levels, DiagLogLevel.WARN);
  prepareVariables(traces);
  const metricReaders = metrics ? [await metricReader(metrics, collect)] : [];
  const sdk = new NodeSDK({
    resource: defaultResource().merge(resourceFromAttributes({ 'service.name': 'contraflow' })),
    // Not the process detector, which would send the command line.
    resourceDetectors: process.env.OTEL_NODE_RESOURCE_DETECTORS
      ? undefined
      : [serviceInstanceIdDetector, hostDetector, envDetector],
    // Null turns it off, though the type does not say so. It would slow every promise.
    contextManager: null as unknown as undefined,
    textMapPropagator: null,
    logRecordProcessors: [],
    metricReaders,
    spanProcessors: traces ? undefined : [],
  });
  sdk.start();
  // What it says at the start is about settings. Later it would repeat itself at every export.
  diag.setLogger(
    { ...levels, error: failed, warn: quiet },
    { logLevel: DiagLogLevel.WARN, suppressOverrideMessage: true },
  );
  setGlobalErrorHandler(failed);
  if (traces) setTracer(sdkTracer());
  const stopSampling = sampling.start(traces ? traceRate : 0);
  log.info({ traces, metrics }, 'Sending telemetry by OTLP');

  return {
    async stop() {
      stopSampling();
      setTracer(undefined);
      const late = sleep(FLUSH_MS, 'the collector did not answer', { ref: false });
      const problem = await Promise.race([sdk.shutdown().catch(messageOf), late]);
      if (problem !== undefined) failed(problem);
    },
  };
}

/** The SDK reads these itself, and only in lower case. */
function prepareVariables(traces: Protocol | undefined): void {
  const { env } = process;
  // With this, or a `console` exporter, the SDK would write to stdout, which belongs to the stdout sink.
  delete env.OTEL_LOG_LEVEL;
  if (traces) Object.assign(env, { OTEL_TRACES_EXPORTER: 'otlp', OTEL_EXPORTER_OTLP_TRACES_PROTOCOL: traces });
  for (const name of Object.keys(env).filter((it) => CHOICES.test(it))) env[name] = env[name]?.trim().toLowerCase();
}

function logOnce(log: Logger): (error: unknown) => void {
  let failedAt = -Infinity;
  return (error) => {
    if (performance.now() - failedAt > OUTAGE_GAP_MS) {
      log.warn({ problem: messageOf(error) }, 'Telemetry cannot be sent, and is dropped until it can');
    }
    failedAt = performance.now();
  };
}

function sdkTracer(): Tracer {
  const tracer = trace.getTracer('contraflow');
  let offset = 0;
  const wallTime = (at = preciseNow()): number => {
    // Only a step of the wall clock is followed, so that rounding cannot reorder spans.
    const now = Date.now() - preciseNow();
    if (Math.abs(now - offset) > 50) offset = now;
    return at + offset;
  };
  return (name, { parent, kind, attributes, start }) => {
    const remote = parent === undefined ? null : parseTraceParent(parent);
    const context = remote ? trace.setSpanContext(ROOT_CONTEXT, { ...remote, isRemote: true }) : ROOT_CONTEXT;
    const span = tracer.startSpan(name, { kind: kind && KINDS[kind], attributes, startTime: wallTime(start) }, context);
    const { traceId, spanId } = span.spanContext();
    return {
      traceparent: span.isRecording() ? `00-${traceId}-${spanId}-01` : undefined,
      end({ at, error } = {}) {
        if (error !== undefined) span.setStatus({ code: SpanStatusCode.ERROR, message: error });
        span.end(wallTime(at));
      },
    };
  };
}

/** A producer and not instruments, because the SDK's histogram would have to be called for every message. */
async function metricReader(protocol: Protocol, collect: () => Metric[]): Promise<PeriodicExportingMetricReader> {
  const { OTLPMetricExporter } = await EXPORTERS[protocol]();
  const startTime = millisToHrTime(Date.now());
  const producer: MetricProducer = {
    async collect() {
      const endTime = millisToHrTime(Date.now());
      const metrics = collect().map((it) => dataOf(it, startTime, endTime));
      const scopeMetrics = [{ scope: { name: 'contraflow' }, metrics }];
      return { resourceMetrics: { resource: emptyResource(), scopeMetrics }, errors: [] };
    },
  };
  const exportIntervalMillis = positive('OTEL_METRIC_EXPORT_INTERVAL') ?? 60_000;
  return new PeriodicExportingMetricReader({
    exporter: new OTLPMetricExporter(),
    metricProducers: [producer],
    exportIntervalMillis,
    exportTimeoutMillis: Math.min(exportIntervalMillis, positive('OTEL_METRIC_EXPORT_TIMEOUT') ?? 30_000),
  });
}

function positive(variable: string): number | undefined {
  const value = getNumberFromEnv(variable);
  return value !== undefined && value > 0 ? Math.min(value, LONGEST_TIMER_MS) : undefined;
}

function dataOf(metric: Metric, startTime: HrTime, endTime: HrTime): MetricData {
  const unit = /_seconds(_total)?$/.test(metric.name) ? 's' : metric.name.endsWith('_bytes') ? 'By' : '';
  const common = {
    descriptor: { name: metric.name, description: metric.help, unit, valueType: ValueType.DOUBLE },
    aggregationTemporality: AggregationTemporality.CUMULATIVE,
  };
  if (metric.type === 'histogram') {
    const dataPoints = metric.points.map(([attributes, { bounds, counts, sum }]) => {
      const value = { buckets: { boundaries: bounds, counts }, sum, count: counts.reduce((a, b) => a + b) };
      return { attributes, startTime, endTime, value };
    });
    return { ...common, dataPointType: DataPointType.HISTOGRAM, dataPoints };
  }
  const dataPoints = metric.points.map(([attributes, value]) => ({ attributes, startTime, endTime, value }));
  return metric.type === 'counter'
    ? { ...common, dataPointType: DataPointType.SUM, isMonotonic: true, dataPoints }
    : { ...common, dataPointType: DataPointType.GAUGE, dataPoints };
}
