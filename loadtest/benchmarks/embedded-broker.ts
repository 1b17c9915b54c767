/** The embedded broker must hold 2,000 messages a second in and out. */
import { holdSteadyLoad } from '../support/steady-load.js';

await holdSteadyLoad(`
  import { defineService } from 'contraflow';
  export default defineService({ version: '1', key: (fix) => fix.vehicle, pipeline: (fixes$) => fixes$ });`);
