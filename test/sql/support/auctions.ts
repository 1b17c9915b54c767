/** Draws Nexmark's people, auctions and bids. A few sellers, auctions and bidders get most of the trade. */

import { dice } from './drawn-input.js';

export const TYPES = {
  person: { id: 'BIGINT', name: 'VARCHAR', city: 'VARCHAR', state: 'VARCHAR', time: 'BIGINT' },
  auction: { id: 'BIGINT', item: 'VARCHAR', seller: 'BIGINT', category: 'BIGINT', expires: 'BIGINT', time: 'BIGINT' },
  bid: { auction: 'BIGINT', bidder: 'BIGINT', price: 'BIGINT', channel: 'VARCHAR', url: 'VARCHAR', time: 'BIGINT' },
};

/** In order of time, over a few minutes around a midnight. No two have one time. */
export function drawAuctions(seed: number, count: number) {
  const { int, pick, chance } = dice(seed);
  const events: { input: keyof typeof TYPES; record: Record<string, unknown> & { time: number } }[] = [];
  let [people, auctions, time] = [0, 0, Date.parse('2026-03-04T23:58:00Z')];
  const recent = (last: number) => Math.max(1, chance(0.5) ? last - (last % 5) : last - int(0, 20));
  while (events.length < count) {
    time += chance(0.002) ? 12_000 : int(1, 200);
    const turn = events.length % 25;
    if (turn === 0) {
      const [city, state] = pick(['Bend', 'OR'], ['Boise', 'ID'], ['Fresno', 'CA'], ['Tacoma', 'WA'], ['Mesa', 'AZ']);
      events.push({ input: 'person', record: { id: ++people, name: `Person ${people}`, city, state, time } });
    } else if (turn <= 3) {
      const [id, expires] = [++auctions, time + int(2000, 30_000)];
      const record = { id, item: `Item ${id}`, seller: recent(people), category: int(10, 13), expires, time };
      events.push({ input: 'auction', record });
    } else {
      const channel = pick('Apple', 'Google', 'Facebook', 'Baidu', 'other', 'other');
      const url = `https://shop.example/${pick('a', 'b')}/${int(1, 9)}/${pick('x', 'y')}/item?q=1${chance(0.5) ? `&channel_id=${int(4, 99)}` : ''}`;
      const price = Math.round(10 ** (int(200, 760) / 100));
      events.push({
        input: 'bid',
        record: { auction: recent(auctions), bidder: recent(people), price, channel, url, time },
      });
    }
  }
  return events;
}
