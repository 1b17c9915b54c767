/** The built-in connectors as the runtime drives them, each made from a spec that a test has written. */
import '../../src/app/connectors.js';
import { connectSink, connectSource } from '../../src/connector/connect.js';
import { fileSink } from '../../src/sinks/file.js';
import { httpSink } from '../../src/sinks/http.js';
import { kafkaSink } from '../../src/sinks/kafka.js';
import { mqttSink } from '../../src/sinks/mqtt/sink.js';
import { lineWriter } from '../../src/sinks/stdout.js';
import { fileSource } from '../../src/sources/file/source.js';
import { kafkaSource } from '../../src/sources/kafka.js';
import { mqttSource } from '../../src/sources/mqtt/source.js';

export const createFileSource = (spec, context) => connectSource(fileSource, spec, context);
export const createKafkaSource = (spec, context) => connectSource(kafkaSource, spec, context);
export const createMqttSource = (spec, context) => connectSource(mqttSource, spec, context);

export const createFileSink = (spec, context) => connectSink(fileSink, spec, context);
export const createHttpSink = (spec) => connectSink(httpSink, spec, {});
export const createKafkaSink = (spec, context) => connectSink(kafkaSink, spec, context);
export const createMqttSink = (spec, context) => connectSink(mqttSink, spec, context);
export const createStdoutSink = (spec, context, output) =>
  connectSink({ open: () => lineWriter(output) }, spec, context);
