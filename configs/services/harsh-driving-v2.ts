// Version 2 grades each alert. Its state has the same name, so a vehicle that is braking at the swap is not missed.
import { defineService } from 'contraflow';
import { map } from 'rxjs';
import version1 from '../../src/services/harsh-driving.js';

/** Metres a second squared. */
const SEVERE = 5;

export default defineService({
  ...version1,
  version: '2',
  pipeline: (fixes$, context) =>
    version1
      .pipeline(fixes$, context)
      .pipe(map((alert) => ({ ...alert, severity: Math.abs(alert.acceleration) >= SEVERE ? 'severe' : 'moderate' }))),
});
