// Holds every fix from the time HOLD_FROM on, which leaves a backlog in the journal.
import { defineService, mapAsync } from 'contraflow';

const pass = (fix) => (fix.time >= Number(process.env.HOLD_FROM) ? new Promise(() => {}) : fix);

export default defineService({ pipeline: (fixes$) => fixes$.pipe(mapAsync(pass, { timeout: '1h' })) });
