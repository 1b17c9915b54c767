import { rmSync } from 'node:fs';
import { join } from 'node:path';
import protobuf from 'protobufjs';
import { describe, expect, it } from 'vitest';
import { splitIngestBody } from '../../src/sources/http.js';
import { readLines, start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { drive, NOON, sourceOf } from './feed-support.js';

const files = {
  'proto/fleet/report.proto': `\ufeffsyntax = "proto3";\r
package fleet;
import "geo/point.proto";
import "google/protobuf/timestamp.proto";
message Report {
  uint64 unit_id = 1;
  google.protobuf.Timestamp at = 2;
  geo.Point point = 3;
  optional float speed = 4;
  int32 heading = 5;
  enum Kind { VAN = 0; BUS = 1; }
  Kind kind = 6;
  map<int64, sint64> io = 7;
  repeated int32 axles = 8;
}`,
  'proto/geo/point.proto': 'syntax = "proto3"; package geo; message Point { float lat = 1; double lon = 2; }',
};
const SOURCE = 'type: http, format: protobuf, proto: ./proto/fleet/report.proto';

function report(speed?: number) {
  const writer = protobuf.Writer.create().uint32(8).uint64('18446744073709551615');
  writer
    .uint32(18)
    .fork()
    .uint32(8)
    .int64(NOON / 1000)
    .uint32(16)
    .int32(250e6)
    .ldelim();
  writer.uint32(26).fork().uint32(13).float(60.17).uint32(17).double(24.94).ldelim();
  if (speed !== undefined) writer.uint32(37).float(speed);
  writer.uint32(48).int32(1).uint32(58).fork().uint32(8).int64(239).uint32(16).sint64(-5).ldelim();
  return Buffer.from(writer.uint32(66).fork().int32(3).int32(4).ldelim().finish());
}

describe('protobuf', () => {
  const record = {
    unit_id: '18446744073709551615',
    at: '2026-01-01T12:00:00.250Z',
    point: { lat: 60.17, lon: 24.94 },
    kind: 'BUS',
    io: { 239: -5 },
    axles: [3, 4],
  };

  it('gives plain records in which absent is not 0', async () => {
    const driver = await drive(`${SOURCE}, message: Report`, files);
    await driver.send('in', [report(), report(0), report().subarray(0, 15)]);
    expect(driver.output('in')).toStrictEqual([record, { ...record, speed: 0 }]);
    expect(driver.deadLetters.map(({ error }) => error)).toEqual([expect.stringContaining('not a protobuf Report')]);
  });

  it('fills in plain proto3 fields on request, but not optional ones', async () => {
    const driver = await drive(`${SOURCE}, message: fleet.Report, protoDefaults: true`, files);
    await driver.send('in', report());
    expect(driver.output('in')).toStrictEqual([{ ...record, heading: 0 }]);
  });

  it('maps fields on worker threads, which need no .proto file', async () => {
    const source = `${SOURCE}, message: Report, fields: { vehicle: unit_id, time: at, lat: point.lat, lon: point.lon }`;
    const folder = scratch({
      ...files,
      'workflow.yaml': `sources: { in: { ${source} } }\nsinks: { out: { type: file, path: out.ndjson, from: in } }`,
    });
    const { workflow, settled } = await start(folder);
    rmSync(join(folder, 'proto'), { recursive: true });
    await workflow.ingest('in', splitIngestBody(report(), sourceOf(source)));
    await settled();
    expect(readLines(folder)).toEqual([{ vehicle: record.unit_id, time: NOON + 250, lat: 60.17, lon: 24.94 }]);
  });

  it.each([
    ['message: Reprot', {}, /workflow.yaml:2:\d+: .*no message "Reprot"\n.*Did you mean "Report"/],
    ['', {}, /one of: fleet.Report, geo.Point/],
    ['', { 'proto/geo/point.proto': 'syntax = "proto3";\nmessage Point {\n float lat = ; }' }, /point.proto:3: /],
    ['', { 'proto/geo/point.proto': 'syntax = "proto3";' }, /report.proto:8: the type "geo.Point" is not defined/],
    ['', { 'proto/geo/point.proto': '\nimport "gone.proto";' }, /point.proto:2: the import "gone.proto"/],
  ])('places a fault: %s %j', async (keys, changed, error) => {
    await expect(drive(`${SOURCE}, ${keys}`, { ...files, ...changed })).rejects.toThrow(error);
  });
});
