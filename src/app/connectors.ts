/** The list of built-in connectors. Importing this file registers them, which reading any workflow needs. */

import { ContraflowError, messageOf } from '../base/errors.js';
import { type Connectors, connectSink, connectSource, hasMethod, valueOfPayload } from '../connector/connect.js';
import type { SinkConnector, SourceConnector, TableConnector } from '../connector/define.js';
import { settingsOrThrow } from '../connector/settings.js';
import { rerouter } from '../formats/encoder.js';
import { postgresSink } from '../sinks/database/postgres.js';
import { sqliteSink } from '../sinks/database/sqlite.js';
import { fileSink } from '../sinks/file.js';
import { httpSink } from '../sinks/http.js';
import { influxdbSink } from '../sinks/influxdb.js';
import { kafkaSink } from '../sinks/kafka.js';
import { mqttSink } from '../sinks/mqtt/sink.js';
import { stdoutSink } from '../sinks/stdout.js';
import { viewSink } from '../sinks/view.js';
import { fileSource } from '../sources/file/source.js';
import { httpSource } from '../sources/http.js';
import { httpPollSource } from '../sources/http-poll/source.js';
import { kafkaSource } from '../sources/kafka.js';
import { mqttSource } from '../sources/mqtt/source.js';
import { webSocketSource } from '../sources/websocket/source.js';
import { postgresTable, sqliteTable } from '../tables/databases.js';
import { fileTable } from '../tables/file.js';
import { httpTable } from '../tables/http.js';
import { mqttTable } from '../tables/mqtt/table.js';
import {
  CONNECTOR_SECTIONS,
  type ConnectorSection,
  ownSettingsOf,
  registerConnectors,
  traitsOf,
} from '../workflow/connectors.js';
import type { SettingProblem } from '../workflow/graph.js';
import type { ConnectorSpec, WorkflowSpec } from '../workflow/spec.js';

const sources = {
  mqtt: mqttSource,
  http: httpSource,
  file: fileSource,
  kafka: kafkaSource,
  'http-poll': httpPollSource,
  websocket: webSocketSource,
};

const tables = { postgres: postgresTable, sqlite: sqliteTable, http: httpTable, file: fileTable, mqtt: mqttTable };

const sinks = {
  mqtt: mqttSink,
  http: httpSink,
  file: fileSink,
  stdout: stdoutSink,
  kafka: kafkaSink,
  postgres: postgresSink,
  sqlite: sqliteSink,
  influxdb: influxdbSink,
  view: viewSink,
};

registerConnectors({ sources, tables, sinks });

interface Kinds {
  sources: SourceConnector;
  tables: TableConnector;
  sinks: SinkConnector;
}

const builtIn = { sources, tables, sinks } as {
  [Section in ConnectorSection]: Record<string, Kinds[Section] | undefined>;
};

/** A connector with the settings to call it with. A built-in one takes its whole spec, which its schema has read. */
async function resolve<Section extends ConnectorSection>(
  section: Section,
  spec: ConnectorSpec,
): Promise<[Kinds[Section], object]> {
  const connector: Kinds[Section] | undefined = builtIn[section][spec.type];
  if (connector) return [connector, spec];
  if (!spec.bundle)
    throw new ContraflowError('WORKFLOW_INVALID', `This release has no connector of type "${spec.type}".`);
  const { evaluateConnector } = await import('../runtime/load/load-connector.js');
  const own = evaluateConnector(section, spec.bundle) as Kinds[Section];
  return [own, settingsOrThrow(own, ownSettingsOf(section, spec))];
}

/** What the runtime opens its sources, tables and sinks with. */
export const connectors: Connectors = {
  source(spec, context) {
    const open: SourceConnector['open'] = async (_spec, opening) => {
      const [connector, settings] = await resolve('sources', spec);
      return connector.open(settings, opening);
    };
    return connectSource({ open, traits: traitsOf('sources', spec) }, spec, context);
  },

  async table(spec, context) {
    const [connector, settings] = await resolve('tables', spec);
    const reader = await connector.open(settings, context);
    if (hasMethod(reader, 'read')) return reader;
    throw new Error("The table's open() must give an object with a read() function.");
  },

  sink(spec, context) {
    const open: SinkConnector['open'] = async (_spec, opening) => {
      const [connector, settings] = await resolve('sinks', spec);
      return connector.open(settings, opening);
    };
    const sink = connectSink({ open }, spec, context);
    const reroute = rerouter(spec, valueOfPayload);
    return reroute ? { ...sink, write: (records, receipt) => sink.write(reroute(records), receipt) } : sink;
  },

  /** A user's own connectors were checked as they were loaded. */
  check(workflow) {
    for (const [section, name, spec] of nodesOf(workflow)) {
      builtIn[section][spec.type]?.check?.(spec, { workflow, path: [section, name] });
    }
  },
};

/** Lets each connector look at its data, and throws all that they find. */
export async function inspectConnectors(workflow: WorkflowSpec): Promise<void> {
  const problems: SettingProblem[] = [];
  for (const [section, name, spec] of nodesOf(workflow)) {
    const path = [section, name];
    try {
      const [connector, settings] = await resolve(section, spec);
      await connector.inspect?.(settings, { workflow, path });
    } catch (error) {
      if (error instanceof ContraflowError) problems.push(...error.problems);
      else problems.push({ message: `${path.join('.')}: ${messageOf(error)}`, setting: path });
    }
  }
  if (problems.length > 0) throw new ContraflowError('WORKFLOW_INVALID', problems);
}

function* nodesOf(workflow: WorkflowSpec): Generator<[ConnectorSection, string, ConnectorSpec]> {
  for (const section of CONNECTOR_SECTIONS) {
    for (const [name, spec] of Object.entries(workflow[section] ?? {})) yield [section, name, spec];
  }
}
