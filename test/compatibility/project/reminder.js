// Sets one timer for each van, five minutes after its first fix.
import { defineService, keyedProcess } from 'contraflow';

export default defineService({
  key: (fix) => fix.vehicle,
  pipeline: (fixes$) =>
    fixes$.pipe(
      keyedProcess('first', {
        onRecord(fix, context) {
          if (context.state) return;
          context.state = new Map([['first', new Date(fix.time)]]);
          context.setTimer(fix.time + 300_000);
        },
        onTimer(context) {
          const { key, time, state } = context;
          context.emit({ type: 'reminder', vehicle: key, time, first: state.get('first').toISOString() });
        },
      }),
    ),
});
