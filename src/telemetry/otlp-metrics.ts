import { type HrTime, ValueType } from '@opentelemetry/api';
import { getNumberFromEnv, millisToHrTime } from '@opentelemetry/core';
import { emptyResource } from '@opentelemetry/resources';
import {
  AggregationTemporality,
  DataPointType,
  type MetricData,
  type MetricProducer,
  PeriodicExportingMetricReader,
} from '@opentelemetry/sdk-metrics';
import type { RuntimeStatus } from '../runtime/public/handles.js';
import { type Metric, metricsOf } from './metrics.js';
import type { Protocol } from './start.js';

/** A longer timer would fire at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const EXPORTERS = {
  'http/protobuf': () => import('@opentelemetry/exporter-metrics-otlp-proto'),
  'http/json': () => import('@opentelemetry/exporter-metrics-otlp-http'),
  grpc: () => import('@opentelemetry/exporter-metrics-otlp-grpc'),
};

/** A producer and not instruments, because the SDK's histogram would have to be called for every message. */
export async function metricReader(
  protocol: Protocol,
  status: () => RuntimeStatus | undefined,
): Promise<PeriodicExportingMetricReader> {
  const { OTLPMetricExporter } = await EXPORTERS[protocol]();
  const startTime = millisToHrTime(Date.now());
  const producer: MetricProducer = {
    async collect() {
      const endTime = millisToHrTime(Date.now());
      const metrics = metricsOf(status() ?? { ready: false, workflows: [] }).map((it) =>
        dataOf(it, startTime, endTime),
      );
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
