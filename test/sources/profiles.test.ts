import protobuf from 'protobufjs';
import { describe, expect, it } from 'vitest';
import { NOON, read, sourceOf } from './feed-support.js';
import { NOW } from './support.js';

const feed = (profile, topic, ...payloads) => read(`type: mqtt, profile: ${profile}`, topic, ...payloads);
const here = { time: NOON, lat: 60.17, lon: 24.94 };

describe('profiles', () => {
  it('owntracks: km/h that is unknown if left out, and acc is the accuracy', () => {
    const still = { _type: 'location', lat: 60.17, lon: 24.94, tst: NOON / 1000, acc: 8 };
    const others = [{ _type: 'lwt' }, { ...still, _type: 'transition' }, { _type: 'encrypted' }];
    const result = feed(
      'owntracks',
      'owntracks/ann/phone',
      { ...still, vel: 45, cog: 90 },
      still,
      { ...still, vel: -1 },
      ...others,
    );
    const fix = { vehicle: 'ann/phone', ...here, accuracy: 8 };
    expect(result.records).toStrictEqual([{ ...fix, speed: 12.5, heading: 90 }, fix, fix]);
    expect(result.skipped).toEqual(['not a position', 'not a position']);
    expect(result.errors).toEqual([expect.stringContaining('encrypted')]);
  });

  it('owntracks: a stated speed of 0, and what a Queclink tracker adds', () => {
    const sent = {
      _type: 'location',
      lat: 60.17,
      lon: 24.94,
      tst: NOON / 1000,
      vel: 0,
      acc: 0,
      ign: true,
      odometer: 1.5,
    };
    expect(feed('owntracks', 'owntracks/a/b', sent).records).toStrictEqual([
      { vehicle: 'a/b', ...here, speed: 0, odometer: 1500, ignition: true },
    ]);
  });

  it('traccar: knots, fixTime, valid and outdated', () => {
    const position = {
      fixTime: '2026-01-01T12:00:00.000+00:00',
      deviceTime: '2026-01-01T13:00:00Z',
      valid: true,
      latitude: 60.17,
      longitude: 24.94,
      speed: 36,
      accuracy: 12,
      attributes: { ignition: true },
    };
    const sent = [{}, { valid: false, attributes: {} }, { outdated: true, attributes: {} }].map((change) => ({
      position: { ...position, ...change },
      device: { uniqueId: '007' },
    }));
    const result = feed('traccar', 'positions', ...sent, { ...sent[0], event: { type: 'alarm' } });
    expect(result.records).toStrictEqual([
      {
        vehicle: '007',
        ...here,
        accuracy: 12,
        speed: expect.closeTo(18.52, 9),
        ignition: true,
        sent: { at: NOON + 3_600_000 },
      },
    ]);
    expect(result.skipped).toEqual(['no GPS fix', 'outdated', 'not a position']);
  });

  it('teltonika: the id is in the topic, and a lost fix is no hard stop', () => {
    const reported = { ts: NOON, latlng: '60.170000,24.940000', ang: 90, sat: 11, sp: 45, 239: 1 };
    const sent = [{}, { sat: 0, sp: 0 }, { sat: 0, sp: 0, 239: undefined }, { latlng: 'x' }].map((change) => ({
      state: { reported: { ...reported, ...change } },
    }));
    const result = feed('teltonika', 'fleet/352093081234567/data', ...sent);
    const fix = { vehicle: '352093081234567', time: NOON, ignition: true };
    expect(result.records).toStrictEqual([{ ...fix, ...here, speed: 12.5, heading: 90 }, fix]);
    expect(result.skipped).toEqual(['no GPS fix']);
    expect(result.errors).toEqual([expect.stringContaining('LAT,LON')]);
    expect(read('type: mqtt, profile: teltonika, topic: "t/{vehicle}"', 't/van', sent[0]).records[0].vehicle).toBe(
      'van',
    );
  });

  it('flespi: keys with dots and fractional seconds', () => {
    const bare = { ident: 'van7', timestamp: NOON / 1000 + 0.25 };
    const sent = {
      ...bare,
      'position.latitude': 60.17,
      'position.longitude': 24.94,
      'position.speed': 45,
      'position.accuracy': 30,
    };
    const result = feed('flespi', 'flespi/message/gw/devices/1', sent, bare, { ...sent, 'position.valid': false });
    expect(result.records).toStrictEqual([{ vehicle: 'van7', ...here, time: NOON + 250, accuracy: 30, speed: 12.5 }]);
    expect(result.skipped).toEqual(['not a position', 'no GPS fix']);
  });

  it('gtfs-rt: several entities, with what is absent left out', () => {
    // Written field by field, so that the profile's own schema has no part in it.
    const writer = () => protobuf.Writer.create();
    const nested = (id, ...parts) =>
      writer()
        .uint32(id * 8 + 2)
        .bytes(Buffer.concat(parts))
        .finish();
    const text = (id, value) => nested(id, Buffer.from(value));
    const float = (id, value) =>
      writer()
        .uint32(id * 8 + 5)
        .float(value)
        .finish();
    const whole = (id, value) =>
      writer()
        .uint32(id * 8)
        .uint64(value)
        .finish();
    const position = (...more) => nested(2, float(1, 60.17), float(2, 24.94), ...more);
    const entities = [
      nested(
        2,
        text(1, 'e1'),
        nested(4, nested(1, text(5, '55')), position(float(5, 0)), whole(5, NOON / 1000), nested(8, text(1, '007'))),
      ),
      nested(2, text(1, 'e2'), nested(4, position(float(3, 90)))),
      nested(2, text(1, 'trip update'), nested(3, nested(1, text(1, 't')))),
    ];
    const header = nested(1, text(1, '2.0'), whole(3, NOON / 1000 + 5));
    const result = feed(
      'gtfs-rt',
      '/gtfsrt/vp/HSL///BUS',
      Buffer.concat([header, ...entities]),
      entities[1],
      entities[0].subarray(0, 9),
      { a: 1 },
    );
    expect(result.records).toStrictEqual([
      { vehicle: '007', ...here, speed: 0, route: '55' },
      { vehicle: 'e2', ...here, time: NOON + 5000, heading: 90, sent: { undated: true } },
      { vehicle: 'e2', ...here, time: NOW, heading: 90, sent: { undated: true } },
    ]);
    expect(result.skipped).toEqual(['not a position']);
    expect(result.errors).toEqual([
      expect.stringContaining('not a protobuf FeedMessage'),
      expect.stringContaining('looks like JSON'),
    ]);
  });

  it('gives a source its topic and format', () => {
    expect(sourceOf('type: mqtt, profile: GTFS-RT')).toMatchObject({ topic: ['/gtfsrt/vp/#'], format: 'protobuf' });
  });
});
