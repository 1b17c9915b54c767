/** A keyed count at 10,000 msg/s through a Mosquitto with no setting raised: 20 messages in flight, and 1,000 queued. */
import { contraflow } from '../peers/contraflow.js';
import { startRig, withRigs } from '../peers/rig.js';
import { percentile, report } from '../support/report.js';

const RATE = 10_000;
const SECONDS = 20;
const STOCK = ['max_inflight_messages 20', 'max_queued_messages 1000', 'set_tcp_nodelay false'];

// MQTT 5 lets the client ask for a larger window, and 3.1.1 does not.
for (const version of ['5', '3.1.1']) {
  await withRigs([() => startRig({ ...contraflow({ version }), brokerConfig: STOCK }, 'count')], async ([rig]) => {
    // It fails if the broker has dropped a message.
    const { count, seconds, cpu, delays } = await rig.run(RATE * SECONDS, RATE);
    report(`MQTT ${version}`, count / seconds, 'msg/s', { atLeast: 0.99 * RATE });
    report(`MQTT ${version}`, cpu, 'µs a message');
    report(`MQTT ${version}`, percentile(delays, 0.99), 'ms at the 99th percentile');
  });
}
