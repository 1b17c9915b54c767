/** Makes a service of a planned query. From here on it is scaled, swapped and recovered like any other. */

import { FieldWatch } from '../../formats/field-watch.js';
import { ambient } from '../../operators/ambient.js';
import { type Params, param, paramSchema, type ServiceDefinition } from '../../operators/service.js';
import { ANY_INPUT, isStateful, type Query, type Step, stepsOf } from '../query.js';
import { ALERT_PARAMS, alerting } from './alert.js';
import { type Environment, keyEvaluator, pathReader, tester } from './evaluate.js';
import { aggregating, analysingStream, analysingWindows, joining, type Lifetime } from './stateful.js';
import { hopping, lookingUp, projecting, reading, retiming } from './stateless.js';
import { Stream } from './stream.js';

export const queryParams = paramSchema({
  allowedLateness: param.duration(0),
  ttl: param.optional(param.duration(undefined, { min: '1s' })),
  final: param.boolean(false),
});

export const alertParams = paramSchema(ALERT_PARAMS);

/** No values have this key. A record gets it if they cannot be worked out, and fails when it reaches their step. */
const NO_KEY = '[failed';

interface Building extends Environment {
  records: Stream;
  watch: FieldWatch;
  params: Params;
}

function streamOf(step: Step, building: Building): Stream {
  const { records, watch, params } = building;
  if (step.kind === 'read') return records.staged(reading(step, watch));
  if (step.kind === 'union') return Stream.merged(step.from.map((side) => streamOf(side, building)));
  if (step.kind === 'join')
    return joining([streamOf(step.left, building), streamOf(step.right, building)], step, building);
  const rows = streamOf(step.from, building);
  switch (step.kind) {
    case 'filter': {
      const passes = tester(step.where, building);
      return rows.staged((next) => (row, turn) => void (passes(row) && next(row, turn)));
    }
    case 'project':
      return rows.staged(projecting(step, building));
    case 'retime':
      return rows.staged(retiming(step, building));
    case 'hop':
      return rows.staged(hopping(step));
    case 'lookup':
      return rows.staged(lookingUp(step, building, watch));
    case 'aggregate':
      return aggregating(rows, step, building, params as Lifetime);
    case 'analyse':
      return step.end
        ? analysingWindows(rows, { ...step, end: step.end }, building)
        : analysingStream(rows, step, building, params as Lifetime);
    case 'alert':
      return alerting(rows, step, building, params as ReturnType<typeof alertParams>);
  }
}

function keyOf({ key }: Query, functions: Environment['functions']): ServiceDefinition['key'] {
  const byInput = new Map(
    Object.entries(key).map(([input, parts]) => [input, keyEvaluator(parts, { functions, tables: {} })]),
  );
  const ofAny = byInput.get(ANY_INPUT);
  return (record, { input }) => {
    try {
      return (ofAny ?? byInput.get(input))?.(record) ?? '';
    } catch {
      return NO_KEY;
    }
  };
}

export function serviceOf(query: Query, functions: Environment['functions'], version: string): ServiceDefinition {
  const { root, fields, revisableMs } = query;
  return {
    version,
    key: stepsOf(root).some(isStateful) ? keyOf(query, functions) : undefined,
    params: root.kind === 'alert' ? alertParams : queryParams,
    pipeline(records$, { params, tables }) {
      const watch = new FieldWatch(fields.map((path) => ({ path: path.join('.'), read: pathReader(path) })));
      ambient.building?.declareFields(watch);
      if (Object.keys(functions).length === 0) ambient.building?.declarePlainState();
      return streamOf(root, {
        records: new Stream(records$),
        watch,
        params,
        tables,
        functions,
        revisableMs,
      }).observable();
    },
  };
}

/** The names of the accumulators within its states, each of which a new version may add or drop. */
export function accumulatorsOf({ root }: Query): string[] {
  return stepsOf(root).flatMap((step) => {
    if (step.kind === 'aggregate') return step.aggregates.map(({ name }) => name);
    return step.kind === 'analyse' && !step.end ? step.functions.map(({ name }) => name) : [];
  });
}
