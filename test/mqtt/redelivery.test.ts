import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { MAX_REMEMBERED_PACKETS, MAX_REMEMBERED_SENDERS } from '../../src/base/limits.js';
import type { SenderLink } from '../../src/connector/define.js';
import { RUN_PAUSE_MS, Senders } from '../../src/runtime/io/once/redelivery.js';
import { seeded } from '../chaos/support/random.js';

/** A receiver whose disk has only what was synced. */
function receiver() {
  const disk = { notes: new Map<string, Buffer>(), messages: [] as string[] };
  let unsynced: (() => void)[] = [];
  const write = (key, bytes) => {
    const value = Buffer.from(bytes);
    unsynced.push(() => (value.length > 0 ? disk.notes.set(key, value) : disk.notes.delete(key)));
  };
  let senders = new Senders(disk.notes, write);
  let link: SenderLink;
  const it = {
    disk,
    connect(name = 'client', resumed = true) {
      link?.close();
      link = senders.open(name, resumed, ({ payload }) => {
        const text = String(payload);
        return unsynced.push(() => disk.messages.push(text)) > 0;
      });
      return link;
    },
    receive(id: number, payload: string, duplicate = false, label = payload) {
      link.receive({ id, duplicate, topic: 't', payload }, { payload: label });
    },
    sync() {
      senders.save();
      for (const apply of unsynced.splice(0)) apply();
    },
    crash() {
      unsynced = [];
      senders = new Senders(disk.notes, write);
      it.connect();
    },
    /** Packets are written ID:PAYLOAD, with "!" for DUP. "|" is a crash. */
    play(script: string) {
      for (const step of script.split(' ')) {
        const [, id, payload, duplicate] = /^(\d+):(\w+)(!?)$/.exec(step) ?? [];
        if (id) it.receive(Number(id), payload, duplicate === '!');
        else it.crash();
        it.sync();
      }
      return disk.messages.join('');
    },
  };
  it.connect();
  onTestFinished(() => link.close());
  return it;
}

test.each([
  ['a redelivery, then what was sent and never stored', '1:a 2:b 3:c | 2:b! 3:c! 4:d! 5:e', 'abcde'],
  ['an id used again for another payload', '1:a | 1:b!', 'ab'],
  ['an id used again for an equal payload', '1:a 1:a | 1:a', 'aaa'],
  ['equal payloads under other ids', '1:a 2:a | 2:a! 3:a!', 'aaa'],
  ['a run that breaks off before the end', '1:a 2:b | 1:a! 2:c!', 'abac'],
  ['a run that a first attempt breaks off', '1:a 2:b | 1:a! 2:b', 'abab'],
  ['crashes during the redelivery', '1:a 2:b 3:c | 1:a! | 1:a! 2:b! 3:c! 4:d! | 3:c! 4:d! 5:e!', 'abcde'],
  ['a repeat on a connection that is up', '1:a 2:b 1:a! 2:b! 3:c', 'abc'],
])('%s', (_name, script, stored) => {
  expect(receiver().play(script)).toBe(stored);
});

test('a run that stops short of the end is stored after a pause', async () => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  onTestFinished(() => void vi.useRealTimers());
  const it = receiver();
  expect(it.play('1:a 2:b | 1:a!')).toBe('ab');
  vi.advanceTimersByTime(RUN_PAUSE_MS);
  await nextTurn();
  it.sync();
  expect(it.disk.messages).toEqual(['a', 'b', 'a']);
});

test('an equal packet is new after a confirmed acknowledgement, in a new session, and from another sender', () => {
  const it = receiver();
  it.play('1:a');
  it.connect().confirm(1);
  it.sync();
  expect(it.play('| 1:a!')).toBe('aa');
  it.connect('client', false);
  expect(it.play('1:a!')).toBe('aaa');
  it.connect('other');
  expect(it.play('1:a!')).toBe('aaaa');
});

const packets = (from: number, to: number, payload = (id: number) => `m${id}`) =>
  Array.from({ length: to - from + 1 }, (_, at) => `${from + at}:${payload(from + at)}`).join(' ');

test.each([
  ['a sender that repeats without DUP', `${packets(7, 40)} | ${packets(31, 45)}`, 39],
  ['a broker that goes back to an old save', `${packets(1, 40)} | 11:m11! ${packets(12, 20)} 21:x 22:y`, 42],
  ['a sender that starts over with the same payloads', `${packets(1, 40)} | ${packets(1, 40)}`, 80],
  ['equal payloads from a sender that picks a new first id', `${packets(7, 40, () => 'a')} | 20:a 21:a`, 36],
])('%s', (_name, script, count) => {
  const it = receiver();
  it.play(script);
  expect(it.disk.messages).toHaveLength(count);
});

test.each([
  ['counts its ids up, with equal payloads', true, () => 'same'],
  ['takes the lowest free id', false, String],
])(
  'every message counts once through random crashes and reconnects, from a broker that %s',
  (_name, counts, payloadOf) => {
    for (let seed = 1; seed <= 15; seed++) {
      const random = seeded(seed);
      const it = receiver();
      const window = 1 + random(60);
      const inFlight: { id: number; serial: number }[] = [];
      let [serial, lastId, read, synced, repeats] = [0, 65_535 - random(400), 0, 0, 0];
      const nextId = () => {
        if (counts) lastId = (lastId % 65_535) + 1;
        else for (lastId = 1; inFlight.some(({ id }) => id === lastId); ) lastId++;
        return lastId;
      };
      const deliver = (count: number) => {
        for (const { id, serial } of inFlight.slice(read, read + count)) {
          it.receive(id, payloadOf(serial), read++ < repeats, String(serial));
        }
      };
      for (let step = 0; step < 1500; step++) {
        const action = random(20);
        if (action < 6 && inFlight.length < window) inFlight.push({ id: nextId(), serial: serial++ });
        else if (action < 12) deliver(random(5));
        else if (action < 15) {
          it.sync();
          synced = read;
        } else if (action < 18) {
          const acknowledged = inFlight.splice(0, random(synced + 1)).length;
          [read, synced, repeats] = [read - acknowledged, synced - acknowledged, repeats - acknowledged];
        } else {
          if (action === 18) it.crash();
          else it.connect();
          [read, synced, repeats] = [0, 0, inFlight.length];
        }
      }
      deliver(window);
      it.sync();
      expect(it.disk.messages, `seed ${seed}`).toEqual(Array.from({ length: serial }, (_, at) => String(at)));
    }
  },
);

test('a whole window is remembered, and no more', () => {
  const it = receiver();
  const send = (from: number, to: number, duplicate: boolean) => {
    for (let at = from; at < to; at++) {
      it.receive((at % 65_535) + 1, 'same', duplicate);
      if (at % 100 === 0) it.sync();
    }
    it.sync();
  };
  send(0, 100_000, false);
  const bytes = [...it.disk.notes.values()].reduce((sum, page) => sum + page.length, 0);
  expect(bytes).toBeLessThan(MAX_REMEMBERED_PACKETS * 6.1);
  it.crash();
  send(100_000 - MAX_REMEMBERED_PACKETS, 100_010, true);
  expect(it.disk.messages).toHaveLength(100_010);
});

test('the sender that was heard longest ago is forgotten first', () => {
  const it = receiver();
  for (let sender = 0; sender < MAX_REMEMBERED_SENDERS + 1; sender++) {
    it.connect(String(sender));
    it.receive(1, 'a');
    it.sync();
  }
  expect(it.disk.notes.size).toBe(MAX_REMEMBERED_SENDERS);
  it.disk.messages.length = 0;
  it.connect('1');
  expect(it.play('1:a!')).toBe('');
  it.connect('0');
  expect(it.play('1:a!')).toBe('a');
});
