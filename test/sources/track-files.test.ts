import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import protobuf from 'protobufjs';
import { describe, expect, it } from 'vitest';
import { gpxFramer } from '../../src/formats/gpx.js';
import { nmeaFramer } from '../../src/formats/nmea.js';
import { feedMessageFramer } from '../../src/formats/profiles/gtfs-rt.js';
import { BlockCutter, START } from '../../src/sources/file/blocks.js';
import { readLines, runToEnd } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { blocksAfter, decoded, plain, readAs, specOf, workflowOf } from './file-support.js';

const EIGHT = Date.UTC(2026, 2, 4, 8);
const iso = (second: number) => new Date(EIGHT + second * 1000).toISOString();
const seconds = (records) => records.map(({ time }) => (time - EIGHT) / 1000);
const count = (length: number) => Array.from({ length }, (_, n) => n);

const point = (second: number, more = '') => `<trkpt lat="50" lon="10"><time>${iso(second)}</time>${more}</trkpt>`;
const gpx = (...lines: string[]) => `<?xml version="1.0"?>\n<gpx version="1.1">\n${lines.join('\n')}\n</gpx>\n`;
const track = (...lines: string[]) => gpx('<trk><trkseg>', ...lines, '</trkseg></trk>');

const checksum = (body: string) => Buffer.from(body).reduce((sum, byte) => sum ^ byte, 0);
const sentence = (body: string) => `$${body}*${checksum(body).toString(16).padStart(2, '0').toUpperCase()}`;
const rmc = (clock: string, date = '040326', rest = 'A,5030.000,N,01015.000,E,36.0,90.0') =>
  sentence(`GPRMC,${clock},${rest},${date},,,A`);
const gga = (clock: string, quality = 1) =>
  sentence(`GNGGA,${clock},5030.000,N,01015.000,E,${quality},08,0.9,545.4,M,46.9,M,,`);
const log = (...lines: string[]) => `${lines.join('\r\n')}\r\n`;

/** With the field numbers of gtfs-realtime.proto. */
function feed(time: number, vehicles: [id: string, second?: number, lat?: number][]): Buffer {
  const out = protobuf.Writer.create();
  out
    .uint32(10)
    .fork()
    .uint32(10)
    .string('2.0')
    .uint32(24)
    .uint64(EIGHT / 1000 + time)
    .ldelim();
  for (const [id, second, lat = 50.5] of vehicles) {
    out.uint32(18).fork().uint32(10).string(`entity-${id}`).uint32(34).fork();
    out.uint32(18).fork().uint32(13).float(lat).uint32(21).float(10.25).ldelim();
    if (second !== undefined) out.uint32(40).uint64(EIGHT / 1000 + second);
    out.uint32(66).fork().uint32(10).string(id).ldelim().ldelim().ldelim();
  }
  return Buffer.from(out.finish());
}

describe('GPX', () => {
  const tracks = gpx(
    '<metadata><name>Export</name><time>2020-01-01T00:00:00Z</time></metadata>',
    '<wpt lat="1" lon="1"><name>Depot</name><time>2019-01-01T00:00:00Z</time></wpt>',
    '<rte><name>Plan</name><rtept lat="2" lon="2"/></rte>',
    `<trk><extensions><x:name>Red</x:name></extensions><name>Ann &amp; Bö</name><trkseg>${point(0)}</trkseg>`,
    `<!-- ${point(1)} --><trkseg>${point(4, '<name>Corner</name>')}</trkseg></trk>`,
    `<trk><name><![CDATA[007 <trkpt>]]></name><trkseg>${point(2)}</trkseg></trk>`,
  );

  it('gives the points of every track and segment as fixes of the vehicle that the file is named for', async () => {
    const { records, dead } = await readAs('van.7.GPX.gz', gzipSync(tracks));
    expect(records).toEqual([0, 2, 4].map((at) => ({ vehicle: 'van.7', time: EIGHT + at * 1000, lat: 50, lon: 10 })));
    expect(dead).toEqual([]);
  });

  it.each([{ vehicle: 'name' }, { vehicle: 'name', time: 'time', lat: 'lat', lon: 'lon' }])(
    'takes the vehicle from the track with the fields %j',
    async (fields) => {
      const { records } = await readAs('all.gpx', tracks, { fields });
      expect(records.map(({ vehicle, lat }) => `${vehicle}@${lat}`)).toEqual([
        'Ann & Bö@50',
        '007 <trkpt>@50',
        'Ann & Bö@50',
      ]);
    },
  );

  it('reads speed and course from GPX 1.0 and from extensions', async () => {
    const garmin =
      '<ns3:TrackPointExtension><ns3:speed>7.5</ns3:speed><ns3:course>45</ns3:course></ns3:TrackPointExtension>';
    const content = track(
      point(0, '<course>270.5</course><speed>12.5</speed>'),
      point(1, `<extensions>${garmin}</extensions>`),
      point(2, '<extensions><speed>-1</speed><course>-1.0</course></extensions>'),
      `<g:trkpt lon='10'\n lat='50'>\n<g:time>\n${iso(3)}\n</g:time><speed>0</speed><bearing>9</bearing></g:trkpt >`,
      point(4, '<fix>none</fix>'),
    );
    const { records } = await readAs('a.gpx', content);
    expect(records.map(({ speed, heading }) => [speed, heading])).toEqual([
      [12.5, 270.5],
      [7.5, 45],
      [undefined, undefined],
      [0, 9],
    ]);
  });

  it('loses only a bad point, and names its line', async () => {
    const content = track(
      point(0),
      '<trkpt lat="50" lon="10"/>',
      point(1).replace('"50"', '"95"'),
      point(2).replace(' lon="10"', ''),
      `<trkpt lat="5${point(3)}`,
      point(4).replace(/2026.*Z/, 'noon'),
      point(5),
      point(6),
    );
    const { records, dead } = await readAs('a.gpx', content.slice(0, content.lastIndexOf('</time>')));
    expect(seconds(records)).toEqual([0, 3, 5]);
    const causes = [/no <time>/, /95.*±90/, /no "lon"/, /cut short/, /noon/, /cut short/];
    expect(dead).toEqual([5, 6, 7, 8, 9, 11].map((line, n) => ({ line, reason: expect.stringMatching(causes[n]) })));
  });

  it('says so if the file holds no track, or is not GPX', async () => {
    const { dead } = await readAs('a.gpx', gpx('<wpt lat="1" lon="1"/>'));
    expect(dead).toEqual([{ line: 4, reason: expect.stringContaining('waypoints or routes but no track') }]);
    await expect(readAs('a.gpx', '<?xml version="1.0"?>\n<kml></kml>')).rejects.toThrow(/a\.gpx:2: .*<kml>/);
    await expect(readAs('a.gpx', 'lat,lon\n')).rejects.toThrow('not XML');
  });
});

describe('NMEA', () => {
  // 36 knots are 36 × 1,852 m an hour.
  const FIX = { vehicle: 'bus', time: EIGHT, lat: 50.5, lon: 10.25, speed: 18.52, heading: 90 };
  const read = (...lines: string[]) => readAs('bus.nmea', log(...lines));

  it('reads the sentence that references give as their example', async () => {
    const { records } = await read('$GPRMC,123519,A,4807.038,N,01131.000,E,022.4,084.4,230394,003.1,W*6A');
    expect(records).toEqual([
      {
        vehicle: 'bus',
        time: Date.parse('1994-03-23T12:35:19Z'),
        lat: 48.1173,
        lon: expect.closeTo(11.516667, 6),
        speed: expect.closeTo(11.5236, 4),
        heading: 84.4,
      },
    ]);
  });

  it('makes one fix of the sentences of a moment, whatever their order and talker', async () => {
    const satellites = sentence('GLGSV,1,1,01,65,40,083,46');
    const { records, dead } = await read(
      ...[gga('080000.00'), satellites, rmc('080000.00'), sentence('PGRMC,A,218.8,100,,,,,,A,3,1,2,4,30')],
      ...[rmc('080001'), gga('080001.40')],
      ...[gga('080002.000'), sentence('GPVTG,90.0,T,,M,36.0,N,66.7,K,A')],
      ...[rmc('080002.2'), sentence('BDGLL,5030.000,N,01015.000,E,080002.200,A,A')],
    );
    expect(records).toEqual([0, 1000, 2000, 2200].map((ms) => ({ ...FIX, time: EIGHT + ms })));
    expect(dead).toEqual([]);
  });

  it('reads south and west, and takes an empty speed as unknown', async () => {
    const { records } = await read(rmc('080000', '040326', 'A,3345.000,S,07030.000,W,,'));
    expect(records).toEqual([{ vehicle: 'bus', time: EIGHT, lat: -33.75, lon: -70.5 }]);
  });

  it('passes over void fixes, and does not believe their date', async () => {
    const { records, dead } = await read(
      ...[rmc('', '', 'V,,,,,,'), rmc('075958', '060180', 'V,,,,,,'), gga('075959', 0), gga('080000')],
      ...[gga('080001'), rmc('080001', '040326', 'V,5030.000,N,01015.000,E,0,0'), rmc('080002')],
    );
    expect([seconds(records), dead]).toEqual([[0, 2], []]);
  });

  it.each([
    ['after', [rmc('235959', '311225'), gga('000000'), gga('000001')]],
    ['before', [gga('235959'), gga('000000'), rmc('000001', '010126')]],
    ['from ZDA', [sentence('GPZDA,235959,31,12,2025,00,00'), gga('235959'), gga('000000'), gga('000001')]],
    ["from the logger's stamp", ['235959', '000000', '000001'].map((clock) => `[2026-01-01 00:00:01] ${gga(clock)}`)],
  ])('carries the date over midnight: %s', async (_, lines) => {
    const { times } = await read(...lines);
    expect(times).toEqual([-1000, 0, 1000].map((ms) => Date.UTC(2026, 0, 1) + ms));
  });

  it('dates a GGA after a break by the RMC that follows it, or else as the next such time', async () => {
    const { times } = await read(rmc('170000', '010326'), gga('080000'), rmc('080001'), gga('200100'), gga('090000'));
    const expected = ['01T17:00:00', '04T08:00:00', '04T08:00:01', '04T20:01:00', '05T09:00:00'];
    expect(times).toEqual(expected.map((time) => Date.parse(`2026-03-${time}Z`)));
  });

  it('never makes a date up', async () => {
    const { records, dead } = await read(gga('080000'), gga('080001'));
    expect([records, dead]).toEqual([[], [1, 2].map((line) => ({ line, reason: expect.stringContaining('no date') }))]);
  });

  it('reads what a logger has written around, and a log with no checksums', async () => {
    const around = await read('# Log opened', `NMEA,${rmc('080000')},1772611200000`, `\\s:r1*00\\${rmc('080001')}`);
    expect([seconds(around.records), around.dead]).toEqual([[0, 1], []]);
    expect((await read(rmc('080000').slice(0, -3))).records).toEqual([FIX]);
  });

  it('loses only a bad sentence, and names its line', async () => {
    const lines = [
      gga('080000'),
      rmc('080000').replace('36.0', '96.0'),
      rmc('080001').slice(0, 30) + rmc('080002'),
      rmc('080003', '300226'),
      rmc('080004', '040326', 'A,,,,,0,0'),
      rmc('080005'),
      rmc('080006').slice(0, -6),
    ];
    const { records, dead } = await readAs('bus.log', lines.join('\n'), { format: 'nmea' });
    expect([seconds(records), records[0].speed]).toEqual([[0, 2, 5], undefined]);
    const causes = [/checksum/, /cut short/, /"300226" for a date/, /for a position/, /cut short/];
    expect(dead).toEqual([2, 3, 4, 5, 7].map((line, n) => ({ line, reason: expect.stringMatching(causes[n]) })));
  });

  it('refuses a file that holds no sentence', async () => {
    await expect(read('time,lat,lon')).rejects.toThrow('no NMEA sentence');
  });
});

describe('a .pb file', () => {
  it('is read as GTFS Realtime, in order of time, and a bad entity costs only itself', async () => {
    const content = Buffer.concat([
      feed(30, [['a', 20], ['b'], ['c', 10], ['d', 5, 95]]),
      feed(60, [['b'], ['e', 61]]),
    ]);
    const { records, dead } = await readAs('positions.pb.gz', gzipSync(content.subarray(0, -3)));
    const fix = (vehicle: string, second: number) => ({ vehicle, time: EIGHT + second * 1000, lat: 50.5, lon: 10.25 });
    expect(records).toMatchObject([fix('c', 10), fix('a', 20), fix('b', 30), fix('b', 60)]);
    expect(dead.map(({ line }) => line)).toEqual([4, 6]);
    expect(dead.map(({ reason }) => reason)).toEqual([expect.stringContaining('±90'), 'The feed is cut short']);
  });

  it('gives a vehicle that stands unchanged in the next snapshot no second fix', async () => {
    const folder = scratch({
      '1.pb': feed(30, [
        ['a', 20],
        ['b', 25],
      ]),
      '2.pb': feed(60, [
        ['a', 20],
        ['b', 55],
      ]),
      'workflow.yaml': workflowOf({ path: '*.pb' }),
    });
    await runToEnd(folder);
    const fix = (vehicle: string, second: number) => ({ vehicle, time: EIGHT + second * 1000, lat: 50.5, lon: 10.25 });
    expect(readLines(folder)).toEqual([fix('a', 20), fix('b', 25), fix('b', 55)]);
  });

  it.each(['<html>Forbidden</html>', '{"header":{}}'])('refuses %s', async (content) => {
    await expect(readAs('a.pb', content)).rejects.toThrow('not a GTFS Realtime FeedMessage');
  });
});

it.each([
  [{ path: 'a.pb', fields: { vehicle: 'id' } }, /fields.* cannot go with protobuf/],
  [{ path: 'a.pb', profile: 'hfp' }, /profile.* cannot go with protobuf/],
  [{ path: 'a.gpx', profile: 'hfp' }, /profile.* cannot go with GPX/],
  [{ path: 'a.capture', fields: { time: 't' } }, /vehicle.* is missing/],
  [{ type: 'http', fields: { time: 't' } }, /vehicle.* is missing/],
  [{ type: 'mqtt', topic: 'a', fields: { time: 't' } }, /vehicle.* is missing/],
  [{ type: 'kafka', brokers: 'k:9092', topic: 'a', fields: { time: 't' } }, /vehicle.* is missing/],
])('refuses the source %j', (source, message) => {
  expect(() => specOf('/work', source)).toThrow(message);
});

const clockOf = (second: number) => iso(second).slice(11, 19).replaceAll(':', '');
describe.each([
  [
    'a.gpx',
    () => gpxFramer,
    (list) => gpx('<trk><name>v</name><!-- a > b --><trkseg>', ...list.map((n) => point(n)), '</trkseg></trk>'),
  ],
  ['a.nmea', () => nmeaFramer, (list) => log(...list.flatMap((n) => [gga(clockOf(n)), rmc(clockOf(n))]))],
  ['a.pb', () => feedMessageFramer, (list) => Buffer.concat(list.map((n) => feed(n, [['v']])))],
])('%s', (path, framer, write) => {
  const source = { path, ...(path === 'a.gpx' && { fields: { vehicle: 'name' } }) };

  it.each([count(2500), count(2500).reverse()].map((list) => [list]))(
    'resumes exactly after every block',
    async (list) => {
      const folder = scratch({ [path]: write(list) });
      const blocks = await blocksAfter(folder, source);
      expect([blocks.length, seconds(decoded(folder, source, blocks).records)]).toEqual([3, count(2500)]);
      for (const [index, block] of blocks.entries()) {
        expect(plain(await blocksAfter(folder, source, block))).toEqual(plain(blocks.slice(index + 1)));
      }
    },
  );

  it('gives only what it has gained', async () => {
    const folder = scratch({ [path]: write(count(3)) });
    const [block] = await blocksAfter(folder, source);
    writeFileSync(join(folder, path), write(count(5)));
    expect(seconds(decoded(folder, source, await blocksAfter(folder, source, block)).records)).toEqual([3, 4]);
  });

  it('is framed alike wherever it is cut into chunks, and wherever it ends', () => {
    const whole = Buffer.from(write(count(6)));
    const frame = (bytes: Buffer, size: number) => {
      const cutter = new BlockCutter(framer(), path !== 'a.pb', START);
      const chunks = count(Math.ceil(bytes.length / size)).map((n) => bytes.subarray(n * size, (n + 1) * size));
      const blocks = chunks.flatMap((chunk) => [...cutter.push(chunk, false)]);
      blocks.push(...cutter.push(Buffer.alloc(0), true), ...cutter.flush());
      return [plain(blocks), blocks.map(({ position }) => position)];
    };
    fc.assert(
      fc.property(fc.integer({ min: 1, max: 90 }), fc.integer({ min: 90, max: whole.length }), (size, end) => {
        expect(frame(whole.subarray(0, end), size)).toEqual(frame(whole.subarray(0, end), end));
      }),
    );
  });
});
