/** What the fixtures were fed, and what their tests go on to send. Seconds count from START. */

export const START = Date.UTC(2024, 4, 6, 8);
export const VANS = ['van-1', 'van-2', 'van-3'];
export const at = (second) => START + second * 1000;

/** The first second of each part of the feed, and the end of the last. */
export const PARTS = { checkpointed: 0, processed: 120, backlog: 160, unsent: 210, end: 900 };

/** All made up. `live` was given only to `deploy --params`. */
export const SECRETS = { receiver: 'plum-Harbour-7391', depot: 'tok-Walnut-20417', live: 'tok-Juniper-88652' };
export const FAILED_KG = 101;
export const REFUSED_KG = 202;

const METRES_IN_A_DEGREE = 111_195;
const seconds = (from, to, step) => [...Array(to).keys()].filter((second) => second >= from && second % step === 0);

/** Each van drives north at 10 m/s for 400 s and parks. The third is not heard between 140 s and 500 s. */
export const fixes = (from, to) =>
  seconds(from, to, 10).flatMap((second) =>
    VANS.filter((vehicle) => vehicle !== 'van-3' || second <= 140 || second >= 500).map((vehicle) => ({
      vehicle,
      time: at(second),
      lat: 60 + (Math.min(second, 400) * 10) / METRES_IN_A_DEGREE,
      lon: 25,
      speed: second < 400 ? 10 : 0,
    })),
  );

/** No two weigh the same. */
export const loads = (from, to) =>
  seconds(from, to, 50).flatMap((second) =>
    VANS.map((vehicle, index) => ({ vehicle, time: at(second), kg: second * 2 + index + 1 })),
  );
